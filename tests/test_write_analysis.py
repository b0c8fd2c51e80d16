import decimal
import json
import random
import re
import sys

import boto3
import botocore.session
import pytest
from boto3.dynamodb.conditions import Attr
from moto import mock_aws
from pynamodb.attributes import ListAttribute, NumberAttribute, UnicodeAttribute, VersionAttribute
from pynamodb.models import Model

from dynamo_retry.policy.writes import Safety, analyse, is_read

READ, TOKEN, REPEATABLE = Safety.READ, Safety.TOKEN, Safety.REPEATABLE
CONDITIONAL, GUARDED, UNSAFE = Safety.CONDITIONAL, Safety.GUARDED, Safety.UNSAFE

KEY = {"pk": {"S": "k"}}
NAMES = {"#a": "a", "#0": "v", "#dotted": "m.x", "#pk": "pk"}
VALUES = {
    **{f":{n}": {"N": str(n)} for n in range(10)},
    ":1_0": {"N": "1.0"},
    ":10e": {"N": "10E-1"},
    ":big": {"N": "1" + "0" * 37},
    ":big1": {"N": "1" + "0" * 36 + "1"},
    ":tiny": {"N": "1e-100"},
    ":huge": {"N": "1e999999999999999999"},
    ":nan": {"N": "NaN"},
    ":x": {"S": "x"},
    ":y": {"S": "y"},
    ":text1": {"S": "1"},
    ":S": {"S": "S"},
    ":low": {"B": "AA=="},
    ":high": {"B": "/w=="},  # sorts first as base64, last as bytes
    ":true": {"BOOL": True},
    ":false": {"BOOL": False},
    ":xs": {"SS": ["x"]},
    ":xy": {"SS": ["x", "y"]},
    ":yx": {"SS": ["y", "x"]},
    ":ns": {"NS": ["1.0"]},
    ":list": {"L": [{"S": "x"}]},
    ":empty": {"L": []},
    ":map": {"M": {"x": {"N": "1"}}},
}
ITEM = {**KEY, "v": VALUES[":2"], "m": VALUES[":map"], "l": VALUES[":list"], "s": VALUES[":xs"]}


def request(condition=None, **parameters):
    if condition is not None:
        parameters["ConditionExpression"] = condition
    return {"TableName": "t", "ExpressionAttributeNames": NAMES, "ExpressionAttributeValues": VALUES, **parameters}


def update(expression, condition=None, **parameters):
    return analyse("UpdateItem", request(condition, Key=KEY, UpdateExpression=expression, **parameters))


@pytest.mark.parametrize(
    "expression",
    [
        "SET a = :1",
        "set #a=:1,b=:2\n\tReMoVe c, m.x add s :xs DELETE t :xy",
        "SET a = b, c = b + :1, d = list_append(e, :list)",
        "SET a = (b - (:1))",
        "SET a = if_not_exists(#a, :1)",
        "SET a = (if_not_exists(a, if_not_exists(b, :1)))",
        "SET m.x = m.y",
        "SET #dotted = m.x + :1",
        "SET l[0].x = l[1].x",
        "SET a = pk",
        "ADD s :ns",
    ],
)
def test_repeatable_updates(expression):
    assert update(expression) is REPEATABLE
    assert update(expression, "other = :1") is CONDITIONAL


@pytest.mark.parametrize(
    "expression",
    [
        "ADD n :1",
        "SET a = :1 add n :1",
        "SET a = #a + :1",
        "SET a = (:1 - a)",
        "SET a = if_not_exists(a, :0) + :1",
        "SET l = list_append(:list, if_not_exists(l, :empty))",
        "SET a = b, b = a",
        "SET a = b REMOVE b",
        "SET a = s ADD s :xs",
        "SET a = if_not_exists(b, :1), b = :2",
        "SET a = if_not_exists(a, :1), b = if_not_exists(a, :2)",
        "SET a = if_not_exists(pk, :x)",
        "SET m = m.x",
        "SET m.x = m",
        "SET l[0].x = l[00].x + :1",
        "SET l[9] = :1",
        "REMOVE l[0]",
        "DELETE l[0] :xs",
    ],
)
def test_updates_that_differ_the_second_time(expression):
    assert update(expression) is UNSAFE
    assert update(expression, "other = :1") is UNSAFE
    assert update(expression, "attribute_not_exists(pk)") in (GUARDED, UNSAFE)


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "SET",
        "SET a",
        "SET a = :1,",
        "SET a = :1 b",
        "SET a = :1, REMOVE b",
        "SET a = :1 SET b = :1",
        "SET a = :1 + :1 + :1",
        "SET a = (:1",
        "SET a = :missing",
        "SET #missing = :1",
        "SET _a = :1",
        "SET é = :1",
        "SET l[x].a = :1",
        "SET a = IF_NOT_EXISTS(a, :1)",
        "SET a = if_not_exists(:1, :1)",
        "SET a = novel(b, :1)",
        "SET a = :1, #a = :2",
        "SET m.x = :1 REMOVE m",
        "SET a = :nan",
        "SET a = :huge",
        "ADD l :list",
        "ADD s t",
        "DELETE n :1",
        "MULTIPLY n :2",
    ],
)
def test_unreadable_updates(expression):
    assert update(expression) is UNSAFE
    assert update(expression, "attribute_not_exists(pk)") is UNSAFE


@pytest.mark.parametrize(
    "condition",
    [
        "",
        "a",
        "a =",
        "a == :1",
        "a = :1 AND",
        "(a = :1",
        "a = :1)",
        "a IN ()",
        "a BETWEEN :1",
        "novel(a)",
        "contains(a)",
    ],
)
def test_unreadable_conditions(condition):
    assert update("SET a = :2", condition) is UNSAFE


@pytest.mark.parametrize(
    ("expression", "condition", "expected"),
    [
        # Versions
        ("SET v = :2", "v = :1", GUARDED),
        ("SET v = :2 ADD n :1", ":1 = #0", GUARDED),
        ("SET v = v + :1, l = list_append(l, :list)", "v = :1", GUARDED),
        ("SET v = (:1 + v)", "(attribute_exists(pk) and (v = :1))", GUARDED),
        ("ADD v :1, n :1", "NOT v <> :1", GUARDED),
        ("SET m.v = m.v - :1", "m.v = :1", GUARDED),
        ("ADD v :1", "attribute_not_exists(v) OR v = :2", GUARDED),
        ("ADD v :1", "attribute_not_exists(v) OR v = :1", UNSAFE),  # nothing, then 1, then 2
        ("SET v = if_not_exists(v, :0) + :1", "attribute_not_exists(pk) OR v = :0", GUARDED),
        ("SET v = if_not_exists(v, :0) + :1", "attribute_not_exists(pk) OR v = :1", UNSAFE),
        ("SET v = if_not_exists(v, :0) + :1", "attribute_not_exists(other) OR v = :5", UNSAFE),
        ("ADD v :0, n :1", "v = :1", UNSAFE),
        ("SET v = :2 - v", "v = :1", UNSAFE),
        ("SET v = v + other", "v = :1", UNSAFE),
        ("ADD v :1", "v = other", UNSAFE),
        ("ADD v :1", "v IN (:1, :3)", GUARDED),
        ("ADD v :1", "v IN (:1, :2)", UNSAFE),
        ("ADD v :1", "v < :5", UNSAFE),
        ("ADD v :1", "v <> :5", UNSAFE),
        ("SET stock = stock - :1", "stock >= :1", UNSAFE),
        # Precedence
        ("ADD v :1", "v = :1 OR a = :1", UNSAFE),
        ("ADD v :1", "v = :1 AND a = :1 OR b = :1", UNSAFE),
        ("ADD v :1", "v = :1 AND (a = :1 OR b = :1)", GUARDED),
        ("ADD v :1", "not a = :1 AND v = :1", GUARDED),
        ("ADD v :1", "NOT (a = :1 AND v = :1)", UNSAFE),
        ("ADD v :1", "a between :1 and :2 and size(b) > :1 and v = :1", GUARDED),
        # Equality and order
        ("SET v = :1_0 ADD n :1", "v = :1", UNSAFE),
        ("SET v = :10e", "v = :1", CONDITIONAL),
        ("SET v = :text1", "v = :1", GUARDED),
        ("SET v = :true", "v = :1", GUARDED),
        ("SET v = :big1", "v = :big", GUARDED),
        ("ADD v :1", "v = :big", GUARDED),
        ("ADD v :tiny", "v = :big", UNSAFE),
        ("SET s = :yx", "s = :xy", CONDITIONAL),
        ("SET a = :high", "a > :low", CONDITIONAL),
        ("SET a = :low", "a > :high", GUARDED),
        ("SET a = :5 ADD n :1", "attribute_not_exists(a) OR a < :5", GUARDED),
        ("SET a = :5", "attribute_not_exists(a) OR :5 > a", GUARDED),
        ("SET a = :5", "attribute_not_exists(a) OR a <= :5", CONDITIONAL),
        ("SET a = :5", "a BETWEEN :1 AND :4", GUARDED),
        ("SET a = :5", "a BETWEEN :1 AND :5", CONDITIONAL),
        # States and locks
        ("SET state = :y ADD n :1", "state = :x", GUARDED),
        ("SET done = :true", "done = :false", GUARDED),
        ("SET state = :y", "state <> :y", GUARDED),
        ("SET state = :y", "begins_with(state, :x)", GUARDED),
        ("SET state = :1", "attribute_type(state, :S)", GUARDED),
        ("SET state = :x", "attribute_type(state, :S)", CONDITIONAL),
        ("REMOVE owner ADD n :1", "owner = :x", GUARDED),
        ("REMOVE owner ADD n :1", "owner <> :x", UNSAFE),
        ("REMOVE m", "attribute_exists(m.x)", GUARDED),
        ("REMOVE m.x", "attribute_exists(m)", CONDITIONAL),
        ("SET m = :map", "m.x = :2", GUARDED),
        ("SET m = :map", "attribute_not_exists(#dotted)", CONDITIONAL),
        ("SET m = other", "attribute_not_exists(m.x)", CONDITIONAL),
        ("SET a = if_not_exists(a, :1)", "attribute_not_exists(a)", GUARDED),
        ("SET a = if_not_exists(a, :1) ADD n :1", "a = :2", UNSAFE),
        ("ADD n :1", "attribute_not_exists(#pk)", GUARDED),
        ("ADD n :1", "attribute_exists(pk)", UNSAFE),
        ("REMOVE a", "attribute_not_exists(pk)", CONDITIONAL),
        # Members
        ("ADD seen :xs, n :1", "NOT contains(seen, :x)", GUARDED),
        ("ADD seen :ns, n :1", "attribute_not_exists(seen) OR NOT contains(seen, :1)", GUARDED),
        ("ADD seen :xs, n :1", "NOT contains(seen, :y)", UNSAFE),
        ("ADD seen :xs, n :1", "contains(seen, :y)", UNSAFE),
        ("DELETE todo :xs ADD n :1", "contains(todo, :x)", GUARDED),
        ("DELETE todo :xs ADD n :1", "attribute_not_exists(todo)", UNSAFE),
        ("SET l = list_append(if_not_exists(l, :empty), :list)", "NOT contains(l, :x)", GUARDED),
        ("SET l = list_append(l, :list)", "NOT contains(l, :y)", UNSAFE),
        ("SET l = list_append(l, :list)", "size(l) < :5", UNSAFE),
        # Indexes
        ("SET l[0].v = l[0].v + :1", "l[0].v = :1", GUARDED),
        ("REMOVE l[0] ADD v :1", "v = :1", GUARDED),
        ("REMOVE l[0]", "l[0] = :x", UNSAFE),
        ("SET l[9] = :x", "attribute_not_exists(l[9])", UNSAFE),
        ("SET l[1].v = :2 REMOVE l[0]", "l[1].v = :1", UNSAFE),
    ],
)
def test_conditional_updates(expression, condition, expected):
    assert update(expression, condition) is expected


@pytest.mark.parametrize(
    ("condition", "put", "delete"),
    [
        (None, REPEATABLE, REPEATABLE),
        ("attribute_not_exists(pk)", GUARDED, CONDITIONAL),
        ("attribute_exists(pk)", CONDITIONAL, GUARDED),
        ("attribute_not_exists(other)", CONDITIONAL, CONDITIONAL),
        ("v = :1", GUARDED, GUARDED),
        ("v = :2", CONDITIONAL, GUARDED),
        ("v <> :2", GUARDED, CONDITIONAL),
        ("attribute_not_exists(pk) OR v < :2", GUARDED, CONDITIONAL),
        ("m.x = :1 AND l[0] = :x AND contains(s, :x)", CONDITIONAL, GUARDED),
        ("attribute_exists(l[1]) OR contains(l, :y)", GUARDED, GUARDED),
    ],
)
def test_puts_and_deletes(condition, put, delete):
    assert analyse("PutItem", request(condition, Item=ITEM)) is put
    assert analyse("DeleteItem", request(condition, Key=KEY)) is delete
    for operation, target, verdict in ("PutItem", {"Item": ITEM}, put), ("DeleteItem", {"Key": KEY}, delete):
        expected = GUARDED if verdict is GUARDED else UNSAFE
        assert analyse(operation, request(condition, ReturnValues="ALL_OLD", **target)) is expected


@pytest.mark.parametrize("returned", ["NONE", "ALL_NEW", "UPDATED_NEW", "ALL_OLD", "UPDATED_OLD", "NOVEL"])
def test_only_a_guard_makes_old_values_safe(returned):
    same = returned in ("NONE", "ALL_NEW", "UPDATED_NEW")
    assert update("SET a = :2", ReturnValues=returned) is (REPEATABLE if same else UNSAFE)
    assert update("SET a = :2", "b = :1", ReturnValues=returned) is (CONDITIONAL if same else UNSAFE)
    assert update("SET a = :2", "a = :1", ReturnValues=returned) is GUARDED


def legacy(action, value=None):
    return {"Action": action, **({"Value": VALUES[value]} if value else {})}


def expects(operator, *values):
    return {"ComparisonOperator": operator, "AttributeValueList": [VALUES[value] for value in values]}


@pytest.mark.parametrize(
    ("updates", "tests", "joiner", "expected"),
    [
        ({}, {}, "AND", REPEATABLE),
        ({"a": {"Value": VALUES[":1"]}, "l[0]": legacy("DELETE")}, {}, "AND", REPEATABLE),
        ({"s": legacy("ADD", ":xs"), "t": legacy("DELETE", ":xs")}, {}, "AND", REPEATABLE),
        ({"n": legacy("ADD", ":1")}, {}, "AND", UNSAFE),
        ({"l": legacy("ADD", ":list")}, {}, "AND", UNSAFE),
        ({"a": legacy("NOVEL", ":xs")}, {}, "AND", UNSAFE),
        ({"n": legacy("ADD", ":1")}, {"n": {"Value": VALUES[":1"]}}, "AND", GUARDED),
        ({"n": legacy("ADD", ":1")}, {"pk": {"Exists": False}}, "AND", GUARDED),
        ({"n": legacy("ADD", ":1")}, {"n": expects("EQ", ":1"), "a": expects("NULL")}, "AND", GUARDED),
        ({"n": legacy("ADD", ":1")}, {"n": expects("EQ", ":1"), "a": expects("NULL")}, "OR", UNSAFE),
        ({"a": legacy("PUT", ":2")}, {"a": expects("LT", ":2")}, "AND", GUARDED),
        ({"a": legacy("PUT", ":2")}, {"a": expects("GE", ":2")}, "AND", CONDITIONAL),
        ({"a": legacy("PUT", ":2")}, {"a": expects("BETWEEN", ":3", ":4")}, "AND", GUARDED),
        ({"a": legacy("PUT", ":2")}, {"a": expects("IN", ":1", ":2")}, "AND", CONDITIONAL),
        ({"a": legacy("PUT", ":2")}, {"a": expects("NOVEL", ":1")}, "AND", UNSAFE),
        ({"a": legacy("DELETE")}, {"a": expects("NOT_NULL")}, "AND", GUARDED),
        ({"m": legacy("DELETE")}, {"m.x": expects("NOT_NULL")}, "AND", CONDITIONAL),
        ({"s": legacy("ADD", ":xs")}, {"s": expects("NOT_CONTAINS", ":x")}, "AND", GUARDED),
    ],
)
def test_legacy_parameters(updates, tests, joiner, expected):
    body = {"Key": KEY, "AttributeUpdates": updates, "Expected": tests, "ConditionalOperator": joiner}
    assert analyse("UpdateItem", body) is expected


def test_mixed_or_unknown_parameters_are_unsafe():
    assert update("SET a = :1", AttributeUpdates={"n": legacy("ADD", ":1")}) is UNSAFE
    assert update("SET a = :1", Novel=True) is UNSAFE


def test_the_callers_decimal_context_does_not_matter():
    with decimal.localcontext(decimal.Context(prec=2, traps=[])):
        assert update("ADD v :1", "v = :big") is GUARDED
        assert update("SET v = :nan", "v = :1") is UNSAFE


@pytest.mark.parametrize(
    ("operation", "body", "expected"),
    [
        ("GetItem", {}, READ),
        ("GetRecords", {}, READ),
        ("SearchVectors", {}, READ),
        ("TransactWriteItems", {"ClientRequestToken": "t"}, TOKEN),
        ("TransactWriteItems", {"ClientRequestToken": ""}, UNSAFE),
        ("TransactWriteItems", {}, UNSAFE),
        ("ExecuteTransaction", {"ClientRequestToken": "t", "TransactStatements": [{"Statement": "DELETE"}]}, TOKEN),
        ("ImportTable", {"ClientToken": "t"}, TOKEN),
        ("BatchWriteItem", {"RequestItems": {"t": [{"PutRequest": {}}, {"DeleteRequest": {}}]}}, REPEATABLE),
        ("BatchWriteItem", {"RequestItems": {"t": [{"UpdateRequest": {}}]}}, UNSAFE),
        ("CreateTable", {}, GUARDED),
        ("TagResource", {}, GUARDED),
        ("CreateBackup", {}, UNSAFE),
        ("CreateNovelty", {"ClientToken": "t"}, UNSAFE),
    ],
)
def test_other_operations(operation, body, expected):
    assert analyse(operation, body) is expected
    assert is_read(operation, body) is (expected is READ)


@pytest.mark.parametrize(
    ("statement", "reads"),
    [
        ("SELECT * FROM t", True),
        ("\r\n\tsElEcT*from t", True),
        ("-- why /*\r\n /* and\n -- how */SELECT a FROM t", True),
        ("UPDATE t SET a = 1", False),
        ("FROM t WHERE pk = 'SELECT' SET a = 1", False),
        ("-- SELECT\nDELETE FROM t", False),
        ("-- a\rDELETE FROM t WHERE a = '\nSELECT'", False),
        ("/* SELECT */ DELETE FROM t", False),
        ("/* /* */ SELECT */ DELETE FROM t", False),
        ("/* SELECT", False),
        ("SELECTED", False),
        ("", False),
        (None, False),
        (b"SELECT", False),
    ],
)
def test_partiql(statement, reads):
    both = [{"Statement": "SELECT * FROM t"}, {"Statement": statement}]
    for operation, body in [
        ("ExecuteStatement", {"Statement": statement}),
        ("BatchExecuteStatement", {"Statements": both}),
        ("ExecuteTransaction", {"TransactStatements": both}),
    ]:
        assert is_read(operation, body) is reads
        assert analyse(operation, body) is (READ if reads else UNSAFE)


def test_every_modelled_token_is_recognised():
    model = botocore.session.get_session().get_service_model("dynamodb")
    for operation in model.operation_names:
        for member in model.operation_model(operation).idempotent_members:
            assert analyse(operation, {member: "t"}) is TOKEN, operation


class Account(Model):
    class Meta:
        table_name = "accounts"
        region = "us-east-1"
        billing_mode = "PAY_PER_REQUEST"

    pk = UnicodeAttribute(hash_key=True)
    balance = NumberAttribute(default=0)
    history = ListAttribute(default=list)
    version = VersionAttribute()


def verdicts_of(client):
    """Collects the verdict on each request that the client sends."""
    verdicts = []

    def collect(model, params, **_):
        verdicts.append(analyse(model.name, json.loads(params["body"])))

    client.meta.events.register("before-call.dynamodb", collect)
    return verdicts


@mock_aws
def test_requests_of_pynamodb_and_boto3():
    Account.create_table()
    verdicts = verdicts_of(Account._get_connection().connection.client)
    account = Account("a")
    account.save()
    account.save()
    account.update([Account.balance.add(5), Account.history.set(Account.history.append([5]))])
    account.update([Account.balance.set(Account.balance - 1)], Account.balance.between(1, 9))
    Account("b").update([Account.balance.add(5)])
    account.delete()
    assert verdicts == [GUARDED] * 6
    Account("b").update([Account.balance.add(5)], add_version_condition=False)
    assert verdicts[-1] is UNSAFE

    table = boto3.Session().resource("dynamodb").Table("accounts")
    verdicts = verdicts_of(table.meta.client)
    table.put_item(Item={"pk": "c", "m": {"v": 1}}, ConditionExpression=Attr("pk").not_exists())
    count = {"Key": {"pk": "c"}, "UpdateExpression": "SET m.v = m.v + :one", "ExpressionAttributeValues": {":one": 1}}
    table.update_item(
        **count, ConditionExpression=Attr("m.v").eq(1) & ~Attr("a").is_in([1, 2]) & Attr("m").size().gt(0)
    )
    table.update_item(**count, ConditionExpression=Attr("m.v").eq(2) | Attr("a").begins_with("x"))
    table.delete_item(Key={"pk": "c"}, ConditionExpression=Attr("pk").exists(), ReturnValues="ALL_OLD")
    assert verdicts == [GUARDED, GUARDED, UNSAFE, GUARDED]


def test_deep_nesting_is_unsafe():
    assert update("SET v = :2", "(" * 50 + "v = :1" + " AND a = :1)" * 50) is GUARDED
    assert update("SET v = :2", "(" * 2000 + "v = :1" + ")" * 2000) is UNSAFE
    assert update("SET v = :2", "NOT " * 1000 + "v = :1") is UNSAFE
    assert update("SET v = " + "list_append(:list, " * 5000 + ":list" + ")" * 5000) is UNSAFE
    assert update("REMOVE a" + ".a" * 5000) is UNSAFE
    value = {"N": "1"}
    for _ in range(5000):
        value = {"L": [value]}
    assert update("SET a = :v", ExpressionAttributeValues={":v": value}) is UNSAFE


def wide_update(size):
    values = {**VALUES, ":wide": {"L": [{"N": str(n)} for n in range(size)]}}
    expression = "SET v = v + :1, " + ", ".join(f"m.a{n} = list_append(m.b{n}, :wide)" for n in range(size))
    return request("v = :1", Key=KEY, UpdateExpression=expression, ExpressionAttributeValues=values)


def wide_legacy_update(size):
    updates = {f"a{n}": legacy("ADD", ":1") for n in range(size)}
    return {"Key": KEY, "AttributeUpdates": updates, "Expected": dict.fromkeys(updates, expects("EQ", ":1"))}


def wide_condition(size):
    return request(" OR ".join(f"v=:1 AND a{n}=:1" for n in range(size)), Key=KEY, UpdateExpression="SET v = :2")


@pytest.mark.parametrize("build", [wide_update, wide_legacy_update, wide_condition])
def test_work_is_linear(build):
    def lines_run(body):
        count = 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        assert analyse("UpdateItem", body) is GUARDED  # also compiles the patterns
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            analyse("UpdateItem", body)
        finally:
            sys.settrace(previous)
        return count

    assert lines_run(build(200)) < 10.5 * lines_run(build(20))


@pytest.mark.parametrize("piece", [" ", "-", "/*", "/* *", "-- \r", "#", "9"])
def test_patterns_do_not_backtrack(piece):
    text = piece * 200_000  # minutes of work for a quadratic scan
    assert not is_read("ExecuteStatement", {"Statement": text})
    assert update(text) is UNSAFE
    assert update("SET a = :v", ExpressionAttributeValues={":v": {"N": text + "x"}}) is UNSAFE


def test_nothing_raises_on_damaged_requests():
    rng = random.Random(0)
    junk = [
        None,
        True,
        0,
        1.5,
        "",
        "\ud800",
        "SELECT",
        [],
        [None],
        [[]],
        {},
        {"N": []},
        {"M": {"": 1}},
        *VALUES.values(),
    ]

    def damage(value):
        if rng.random() < 0.04:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {name: damage(inner) for name, inner in value.items() if rng.random() > 0.02}
        if isinstance(value, list):
            return [damage(inner) for inner in value]
        if isinstance(value, str) and " " in value and rng.random() < 0.5:
            words = re.findall(r"[#:]?\w+|\S", value)
            words[rng.randrange(len(words))] = rng.choice([*words, ""])
            return " ".join(words)
        return value

    expression = "SET v = if_not_exists(v, :0) + :1, l[0].x = :map REMOVE m.x ADD s :xs"
    samples = [
        ("UpdateItem", request("NOT (a IN (:1, :x)) AND #0 = :1", Key=KEY, UpdateExpression=expression)),
        ("UpdateItem", wide_legacy_update(2)),
        ("PutItem", request("m.x BETWEEN :1 AND :2 OR contains(s, :x)", Item=ITEM)),
        ("BatchWriteItem", {"RequestItems": {"t": [{"PutRequest": {"Item": KEY}}]}}),
        ("BatchExecuteStatement", {"Statements": [{"Statement": "SELECT * FROM t"}]}),
        ("ExecuteTransaction", {"TransactStatements": [{"Statement": "DELETE FROM t"}], "ClientRequestToken": "t"}),
    ]
    verdicts = set()
    for operation, body in samples * 400:
        damaged = damage(body)
        verdicts.add(analyse(operation, damaged))
        assert isinstance(is_read(operation, damaged), bool)
    assert verdicts == set(Safety)
