"""LIMITS is a ceiling on what the fake's meter bills, whatever the call. In virtual time."""

import json
import random
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError
from timeline import Timeline

from dynamo_retry import DeadlineExceeded, SettingsError, clock, override, register

LOCAL = ["a", "b", "c"]
KEYS = 6


@pytest.fixture
def time(db, monkeypatch):
    db.latency = 0.005
    return Timeline(monkeypatch)


def schema(*names):
    return [{"AttributeName": name, "KeyType": kind} for name, kind in zip(names, ["HASH", "RANGE"], strict=False)]


def key(number):
    return {"pk": "p", "sk": str(number)}


def item(number, kilobytes):
    return key(number) | dict.fromkeys(LOCAL, str(number)) | {"pad": "x" * int(1024 * kilobytes - 100)}


def make_table(db, indexes=(), kilobytes=1, count=KEYS):
    """Returns a client that takes plain values."""
    client = db.resource().meta.client
    local = [
        {"IndexName": f"by-{n}", "KeySchema": schema("pk", n), "Projection": {"ProjectionType": "ALL"}} for n in indexes
    ]
    client.create_table(
        TableName="wide",
        KeySchema=schema("pk", "sk"),
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk", *indexes)],
        BillingMode="PAY_PER_REQUEST",
        **({"LocalSecondaryIndexes": local} if local else {}),
    )
    for number in range(count):
        client.put_item(TableName="wide", Item=item(number, kilobytes))
    return client


def add(number):
    return {
        "TableName": "wide",
        "Key": key(number),
        "UpdateExpression": "ADD n :one",
        "ExpressionAttributeValues": {":one": 1},
    }


def exactly_once(client, number, _):
    with override(unsafe_writes="transact"):
        client.update_item(**add(number))


def shrink_and_grow(client, number, size):
    client.put_item(TableName="wide", Item=key(number))
    client.put_item(TableName="wide", Item=item(number, size))


def delete_and_put(client, number, size):
    client.delete_item(TableName="wide", Key=key(number))
    client.put_item(TableName="wide", Item=item(number, size))


def failed_condition(client, number, _):
    with suppress(client.exceptions.ConditionalCheckFailedException):
        client.put_item(TableName="wide", Item=key(number), ConditionExpression="attribute_not_exists(pk)")


WHERE = {"TableName": "wide", "KeyConditionExpression": "pk = :p", "ExpressionAttributeValues": {":p": "p"}}
SELECT = "SELECT * FROM wide WHERE pk = 'p' AND sk = '{}'"
UPDATE = "UPDATE wide SET v = 'w' WHERE pk = 'p' AND sk = '{}'"
WRITES = {
    "put": lambda c, n, size: c.put_item(TableName="wide", Item=item(n, size)),
    "small put over a large item": shrink_and_grow,
    "delete": delete_and_put,
    "update": lambda c, n, _: c.update_item(**add(n)),
    "update, asking for no report": lambda c, n, _: c.update_item(**add(n), ReturnConsumedCapacity="NONE"),
    "update under transact": exactly_once,
    "failed condition": failed_condition,
    "transaction": lambda c, n, _: c.transact_write_items(TransactItems=[{"Update": add(n)}]),
    "batch": lambda c, n, size: c.batch_write_item(
        RequestItems={"wide": [{"PutRequest": {"Item": item(m, size)}} for m in range(n + 1)]}
    ),
    "statement": lambda c, n, _: c.execute_statement(Statement=UPDATE.format(n)),
}
READS = {
    "get": lambda c, n, _: c.get_item(TableName="wide", Key=key(n)),
    "query": lambda c, n, _: c.query(**WHERE, ConsistentRead=True),
    "query of a local index": lambda c, n, _: c.query(**WHERE, IndexName="by-a"),
    "scan, asking for no report": lambda c, n, _: c.scan(TableName="wide", ReturnConsumedCapacity="NONE"),
    "scan, asking for the total": lambda c, n, _: c.scan(TableName="wide", Limit=3, ReturnConsumedCapacity="TOTAL"),
    "batch get": lambda c, n, _: c.batch_get_item(RequestItems={"wide": {"Keys": list(map(key, range(n + 1)))}}),
    "transactional get": lambda c, n, _: c.transact_get_items(
        TransactItems=[{"Get": {"TableName": "wide", "Key": key(n)}}]
    ),
    "select": lambda c, n, _: c.execute_statement(Statement=SELECT.format(n)),
    "batch of selects": lambda c, n, _: c.batch_execute_statement(Statements=[{"Statement": SELECT.format(n)}]),
}


@pytest.mark.parametrize("name", [*WRITES, *READS])
def test_what_is_billed_is_within_a_tenth_of_the_limit(db, time, name):
    chance, access, call = random.Random(name), "write" if name in WRITES else "read", (WRITES | READS)[name]
    size, threads = chance.choice([2, 9, 20]), chance.choice([1, 3])
    client = make_table(db, LOCAL[: 1 if "local" in name else chance.choice([0, 3])], size)

    def billed_by(calls):
        before = getattr(db.counts, f"{access}_units")
        time.spread(lambda n: call(client, n % KEYS, size), calls, threads=threads)
        return getattr(db.counts, f"{access}_units") - before

    rate = billed_by(KEYS) / KEYS * chance.uniform(1, 3)
    register(client, limits={f"wide:{access}": rate})
    billed_by(KEYS)  # the first second's allowance, and what is sent before any cost is known
    start = time.now
    assert billed_by(6 * KEYS) / (time.now - start) == pytest.approx(rate, rel=0.1)


def test_the_reply_has_only_the_capacity_that_the_caller_asked_for(db):
    client = make_table(db, LOCAL)
    stock = [client.update_item(**add(0), ReturnConsumedCapacity=how) for how in ("NONE", "TOTAL", "INDEXES")]
    register(client, limits="wide:write=1000")
    ours = [client.update_item(**add(0), ReturnConsumedCapacity=how) for how in ("NONE", "TOTAL", "INDEXES")]
    assert [each.get("ConsumedCapacity") for each in ours] == [each.get("ConsumedCapacity") for each in stock]


@pytest.mark.parametrize(("limits", "capacity", "segments"), [("wide:read=2", None, 1), (None, 25, 16)])
def test_a_scan_of_full_pages_is_slow_and_complete(db, time, limits, capacity, segments):
    client = make_table(db, kilobytes=350, count=7)
    register(client, limits=limits)
    db.capacity("wide", read=capacity)

    def scan(_):  # each reads it all, as a segment of a larger table would
        pages = client.get_paginator("scan").paginate(TableName="wide", Select="COUNT")
        assert sum(page["Count"] for page in pages) == 7

    assert min(time.spread(scan, segments, threads=segments)) > 10


def test_the_report_names_limits_for_a_call_that_they_shed(db):
    client = db.resource().meta.client
    retries = register(client, limits="orders:write=1", max_queue_wait="100ms")
    client.put_item(TableName="orders", Item={"pk": "a"})
    with pytest.raises(DeadlineExceeded, match="LIMITS"):
        client.put_item(TableName="orders", Item={"pk": "b"})
    assert "orders had calls turned away by LIMITS" in retries.report()
    assert "was throttled" not in retries.report()


# Percentages

GET = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
INDEX = {"TableName": "orders", "IndexName": "by-u", "Limit": 1}
NO_UNITS = {"ProvisionedThroughput": {"ReadCapacityUnits": 0, "WriteCapacityUnits": 0}}
WARM = {"WarmThroughput": {"ReadUnitsPerSecond": 12000, "WriteUnitsPerSecond": 4000}}


def describe_as(db, table, **when):
    db.reply(200, json.dumps({"Table": table}).encode(), operation="DescribeTable", **when)


def rates(client):
    return {pace.scope: pace.rate for pace in client.retries.stats().paces}


@pytest.mark.parametrize(
    ("table", "units"),
    [
        ({"ProvisionedThroughput": {"ReadCapacityUnits": 80}, **WARM}, 20),
        ({**NO_UNITS, "OnDemandThroughput": {"MaxReadRequestUnits": 400}, **WARM}, 100),
        ({**NO_UNITS, "OnDemandThroughput": {"MaxReadRequestUnits": -1}, **WARM}, 3000),
    ],
)
def test_a_percentage_of_a_table_or_an_index(server, either, table, units):
    client = either(limits=" orders : Read = 25 % , orders/by-u:read=50%")
    describe_as(server, table | {"GlobalSecondaryIndexes": [table | {"IndexName": "by-u"}]})
    client.get_item(**GET)
    server.reply(200, b"{}")
    client.scan(**INDEX)
    assert rates(client) == {"orders:read": units, "orders/by-u:read": 2 * units}
    assert [each.operation for each in server.requests] == ["DescribeTable", "GetItem", "Scan"]


def test_the_capacity_is_read_again_and_a_failed_refresh_keeps_the_last(server, either):
    client, seen = either(limits="orders:read=50%"), []
    for units in (10, 40, None):
        if units:
            describe_as(server, {"ProvisionedThroughput": {"ReadCapacityUnits": units}})
        else:
            server.fail("AccessDeniedException", operation="DescribeTable")
        client.get_item(**GET)
        seen.append(rates(client)["orders:read"])
        clock.sleep(301)
    assert seen == [5, 20, 20]


def test_a_denied_description_says_what_to_allow_and_nothing_is_sent(server, either):
    client = either(limits="orders:write=10%")
    server.fail("AccessDeniedException", operation="DescribeTable", times=None)
    for _ in range(2):
        with pytest.raises(SettingsError, match=r"AccessDeniedException\. Allow dynamodb:DescribeTable"):
            client.delete_item(**GET)
    client.get_item(**GET)
    assert [each.operation for each in server.requests] == ["DescribeTable", "DescribeTable", "GetItem"]


def test_a_table_with_no_capacity_to_take_a_share_of(server, either):
    describe_as(server, NO_UNITS)
    with pytest.raises(SettingsError, match="Give the limit in capacity units"):
        either(limits="orders:read=10%").get_item(**GET)


def test_a_missing_table_fails_as_it_would_without_a_limit(either):
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        either(limits="missing:read=10%").get_item(**GET | {"TableName": "missing"})


def test_calls_that_start_together_describe_the_table_once(db, time):
    client = db.client()
    register(client, limits="orders:read=100%")
    describe_as(db, WARM, times=None)
    time.arrivals(lambda _: client.get_item(**GET), 10, every=0)
    assert [each.operation for each in db.requests].count("DescribeTable") == 1


@pytest.mark.parametrize("value", ["0%", "101%", "-5%", "%", "a quarter%", "nan%"])
def test_a_bad_percentage(db, value):
    with pytest.raises(SettingsError, match="a percentage up to 100%"):
        register(db.client(), limits=f"orders:read={value}")


def test_a_refresh_that_is_throttled_keeps_no_call_waiting(server, either):
    client = either(limits="orders:read=50%")
    describe_as(server, {"ProvisionedThroughput": {"ReadCapacityUnits": 10}})
    client.get_item(**GET)
    clock.sleep(301)
    server.fail("ThrottlingException", operation="DescribeTable", times=None)
    client.get_item(**GET)
    assert [each.operation for each in server.requests] == ["DescribeTable", "GetItem"] * 2
