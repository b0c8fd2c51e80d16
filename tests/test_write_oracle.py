"""Checks the write analysis against moto, by really sending each write twice.

For a longer run: WRITE_ORACLE_EXAMPLES=20000 pytest -s --timeout=0 tests/test_write_oracle.py
"""

import collections
import json
import os
import re

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from moto import mock_aws

from dynamo_retry.policy.writes import Safety, analyse

EXAMPLES = int(os.environ.get("WRITE_ORACLE_EXAMPLES", "400"))

KEY = {"pk": {"S": "k"}}
VALUES = {
    **{f":{n}": {"N": str(n)} for n in range(4)},
    **{f":{text}": {"S": text} for text in "xy"},
    **{f":set_{text}": {"SS": list(text)} for text in ("x", "y", "xy")},
    **{f":list_{text}": {"L": [{"S": letter} for letter in text]} for text in ("x", "y", "xxy")},
    **{f":map_{n}": {"M": {"n": {"N": str(n)}}} for n in range(2)},
}
NUMBERS, TEXTS = [":0", ":1", ":2", ":3"], [":x", ":y"]
SETS, LISTS, MAPS = ([name for name in VALUES if name.startswith(kind)] for kind in (":set", ":list", ":map"))
# Few attributes, each of one type, so that updates and conditions often meet and are mostly valid.
ATTRIBUTES = {"a": NUMBERS, "b": NUMBERS, "t": TEXTS, "s": SETS, "l": LISTS, "m": MAPS}
SLOTS = {"N": NUMBERS, "T": TEXTS, "S": SETS, "L": LISTS, "M": MAPS, "P": ["a", "#a", "b", "m.n"]}
SLOTS |= {"C": ["=", "=", "<>", "<", "<=", ">", ">="], "I": ["0", "1", "5"]}

# By topic: its actions, and the tests that may guard them. $X is drawn from SLOTS, and @ is the topic's path.
# No size(): moto crashes on that of a missing attribute.
NUMBER = (
    [
        *("SET @ = $N", "SET @ = $P", "SET @ = @ + $N", "SET @ = $N - $P", "ADD @ $N", "REMOVE @"),
        *("SET @ = if_not_exists(@, $N)", "SET @ = if_not_exists($P, $N)", "SET @ = if_not_exists(@, $N) + $N"),
    ],
    ["@ = $N", "@ $C $N", "$N $C @", "@ $C $P", "@ BETWEEN :1 AND :2", "@ IN ($N, $N)"],
)
TOPICS = {
    "a": NUMBER,
    "b": NUMBER,
    "m.n": NUMBER,
    "m": (["SET m = $M", "REMOVE m"], ["m = $M", "m.n $C $N", "attribute_exists(m.n)"]),
    "t": (["SET t = $T", "SET t = if_not_exists(pk, $T)", "REMOVE t"], ["t $C $T", "begins_with(t, $T)"]),
    "s": (["ADD s $S", "DELETE s $S", "SET s = $S"], ["contains(s, $T)", "NOT contains(s, $T)"]),
    "l": (
        ["SET l = $L", "SET l = list_append(if_not_exists(l, $L), $L)", "SET l[$I] = $T", "REMOVE l[$I]"],
        ["NOT contains(l, $T)", "l[$I] = $T", "attribute_not_exists(l[$I])"],
    ),
}
EXISTENCE = ["attribute_exists(@)", "attribute_not_exists(@)", "attribute_exists(pk)", "attribute_not_exists(pk)"]
SHAPES = ["{}", "{}", "{} AND {}", "{} OR {}", "NOT ({} OR {})", "{} OR {} AND {}", "({} OR {}) AND {}"]


def item(rng):
    return KEY | {name: VALUES[rng.choice(values)] for name, values in ATTRIBUTES.items() if rng.random() < 0.8}


def expressions(rng, operation):
    def fill(templates, topic):
        return re.sub(r"\$(\w)", lambda slot: rng.choice(SLOTS[slot[1]]), rng.choice(templates).replace("@", topic))

    topics, request = rng.sample(list(TOPICS), rng.randint(1, 2)), {}
    if operation == "UpdateItem":
        clauses = collections.defaultdict(list)
        for topic in topics:
            clause, action = fill(TOPICS[topic][0], topic).split(" ", 1)
            clauses[clause].append(action)
        request["UpdateExpression"] = " ".join(f"{clause} {', '.join(actions)}" for clause, actions in clauses.items())
    if rng.random() < 0.8:
        tests = [fill(TOPICS[topic][1] * 2 + EXISTENCE, topic) for topic in (topics * 3)[:3]]
        request["ConditionExpression"] = rng.choice(SHAPES).format(*tests)
    text = " ".join(request.values())
    if used := re.findall(r":\w+", text):
        request["ExpressionAttributeValues"] = {name: VALUES[name] for name in used}
    if "#a" in text:
        request["ExpressionAttributeNames"] = {"#a": "a"}
    return request


def legacy_parameters(rng, operation):
    updates, expected = {}, {}
    for name in rng.sample("abs", rng.randint(1, 2)):
        new, old = (VALUES[rng.choice(ATTRIBUTES[name])] for _ in range(2))
        updates[name] = rng.choice([{"Value": new}, {"Action": "ADD", "Value": new}, {"Action": "DELETE"}])
        operator = rng.choice(["EQ", "NE"] if name == "s" else ["EQ", "NE", "LT", "LE", "GT", "GE"])
        comparison = {"ComparisonOperator": operator, "AttributeValueList": [old]}
        expected[name] = rng.choice([{"Value": old}, {"Exists": False}, {"ComparisonOperator": "NOT_NULL"}, comparison])
    request = {"AttributeUpdates": updates} if operation == "UpdateItem" else {}
    if operation != "DeleteItem" and rng.random() < 0.8:  # moto ignores Expected on a delete
        request["Expected"] = expected
        if len(expected) > 1:
            request["ConditionalOperator"] = rng.choice(["AND", "OR"])
    return request


def write(rng):
    operation = rng.choice(["UpdateItem"] * 6 + ["PutItem", "DeleteItem"])
    request = (legacy_parameters if rng.random() < 0.15 else expressions)(rng, operation)
    request |= {"TableName": "items", **({"Item": item(rng)} if operation == "PutItem" else {"Key": KEY})}
    # Not UPDATED_NEW: moto returns only the values that changed, and DynamoDB all that the update names.
    returned = ["ALL_NEW", "ALL_NEW", "UPDATED_OLD"] if operation == "UpdateItem" else ["NONE"]
    return operation, request | {"ReturnValues": rng.choice([*returned, "NONE", "ALL_OLD"])}


def canonical(attributes):
    return {name: {"SS": sorted(value["SS"])} if "SS" in value else value for name, value in attributes.items()}


@pytest.fixture
def client():
    with mock_aws():
        client = boto3.Session().client("dynamodb", config=Config(retries={"total_max_attempts": 1}))
        client.create_table(
            TableName="items",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        yield client


def test_a_resend_never_applies_twice(client):
    methods = {"UpdateItem": client.update_item, "PutItem": client.put_item, "DeleteItem": client.delete_item}
    seen = collections.Counter()

    def stored():
        return canonical(client.get_item(TableName="items", Key=KEY).get("Item", {}))

    def send(operation, request):
        """The values returned, or the error's code."""
        try:
            return canonical(methods[operation](**request).get("Attributes", {}))
        except ClientError as error:
            return error.response["Error"]["Code"]

    @settings(
        max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.randoms(use_true_random=True))
    def check(rng):
        operation, request = write(rng)
        verdict = analyse(operation, json.loads(json.dumps(request)))
        if verdict is Safety.UNSAFE:
            seen[verdict] += 1
            return
        for _ in range(4):  # look for an item that the write applies to
            before = item(rng) if rng.random() < 0.8 else None
            if before:
                client.put_item(TableName="items", Item=before)
            else:
                client.delete_item(TableName="items", Key=KEY)
            first = send(operation, request)
            if isinstance(first, dict):
                break
        else:
            seen["never applied"] += 1
            return
        once, second = stored(), send(operation, request)
        allowed = [] if verdict is Safety.GUARDED else [first]
        allowed += [] if verdict is Safety.REPEATABLE else ["ConditionalCheckFailedException"]
        assert second in allowed, (verdict, operation, request, before)
        assert stored() == once, (verdict, operation, request, before)
        seen[verdict] += 1

    check()
    print(seen)
    for verdict in Safety.REPEATABLE, Safety.CONDITIONAL, Safety.GUARDED, Safety.UNSAFE:
        assert seen[verdict] >= EXAMPLES / 25, seen
