"""The fake, as stock boto3 sees it, in process and over HTTP."""

import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import (
    ChecksumError,
    ClientError,
    ConnectionClosedError,
    EndpointConnectionError,
    ReadTimeoutError,
)
from moto import mock_aws

from dynamo_retry import clock
from dynamo_retry.testing import Counts, FakeDynamoDB

ONCE = Config(retries={"total_max_attempts": 1, "mode": "standard"})
IMPATIENT = ONCE.merge(Config(read_timeout=0.06))
ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/orders"
THROTTLED = "ProvisionedThroughputExceededException"
SLOW = {"burst": 1000}  # with rates of a few thousandths: a small bucket that does not refill during a test
ADD = {
    "TableName": "orders",
    "Key": {"pk": {"S": "a"}},
    "UpdateExpression": "ADD n :one",
    "ExpressionAttributeValues": {":one": {"N": "1"}},
}


@pytest.fixture(params=[False, True], ids=["in-process", "http"])
def http(request):
    return request.param


@pytest.fixture
def db(http):
    with FakeDynamoDB(http=http) as fake:
        fake.create_table("orders", indexes={"by-user": "user"})
        yield fake


@pytest.fixture
def client(db):
    return db.client(config=ONCE)


def item(pk, **strings):
    return {name: {"S": value} for name, value in {"pk": str(pk), **strings}.items()}


def put(client, pk="a", **strings):
    return client.put_item(TableName="orders", Item=item(pk, **strings))


def get(client, pk="a", **params):
    return client.get_item(TableName="orders", Key=item(pk), **params)


def puts(keys):
    return [{"PutRequest": {"Item": item(key)}} for key in keys]


def inserts(keys):
    return [{"Statement": "INSERT INTO \"orders\" VALUE {'pk': ?}", "Parameters": [{"S": key}]} for key in keys]


def by_user(client, user="u", **params):
    return client.query(
        TableName="orders",
        IndexName="by-user",
        KeyConditionExpression="#u = :u",
        ExpressionAttributeNames={"#u": "user"},
        ExpressionAttributeValues={":u": {"S": user}},
        **params,
    )


def keys(db):
    return "".join(stored["pk"] for stored in db.items("orders"))


def failure(call, *args, **kwargs):
    with pytest.raises(ClientError) as caught:
        call(*args, **kwargs)
    return caught.value.response


def code(call, *args, **kwargs):
    return failure(call, *args, **kwargs)["Error"]["Code"]


def cancellation(call, **kwargs):
    return [reason["Code"] for reason in failure(call, **kwargs)["CancellationReasons"]]


def overhear(client):
    """The raw replies, since an old botocore drops throttling reasons."""
    heard = []
    client.meta.events.register("before-parse", lambda response_dict, **_: heard.append(response_dict))
    return heard


def wait(seconds):
    with clock.skipping_waits():
        clock.sleep(seconds)


def test_values_survive_the_round_trip_and_requests_are_logged(db, http):
    stored = {"pk": "a", "n": Decimal("1.5"), "B": b"\xff", "m": {"B": [b"\0", None, True]}, "s": {b"x"}}
    table = db.resource().Table("orders")
    table.put_item(Item=stored)
    reply = table.get_item(Key={"pk": "a"})
    assert reply["Item"] == stored
    assert db.items("orders") == table.scan()["Items"] == [stored]
    assert "ConsumedCapacity" not in reply
    assert reply["ResponseMetadata"]["RequestId"]
    assert reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-crc32"].isdigit()
    first = db.requests[0]
    assert (first.operation, first.outcome, first.body["Item"]["B"]) == ("PutItem", "ok", {"B": "/w=="})
    assert "Credential=testing/" in first.headers["authorization"]
    assert {request.connection for request in db.requests} == {int(http)}
    assert db.counts == Counts(requests=3, offered=3, read_units=1, write_units=1)


def test_a_table_made_by_the_program_has_capacity_and_a_stream(db, client):
    db.capacity("events", write=0.002, **SLOW)
    client.create_table(
        TableName="events",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}, {"AttributeName": "at", "KeyType": "RANGE"}],
        AttributeDefinitions=[
            {"AttributeName": "id", "AttributeType": "B"},
            {"AttributeName": "at", "AttributeType": "N"},
        ],
        BillingMode="PAY_PER_REQUEST",
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"},
    )
    key = {"id": {"B": b"\xff"}, "at": {"N": "1"}}
    client.put_item(TableName="events", Item=key)
    client.delete_item(TableName="events", Key=key)
    assert code(client.put_item, TableName="events", Item=key) == THROTTLED
    assert db.items("events") == []
    streams = db.client(service="dynamodbstreams")
    arn = client.describe_table(TableName="events")["Table"]["LatestStreamArn"]
    shard = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    start = streams.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="TRIM_HORIZON")
    records = streams.get_records(ShardIterator=start["ShardIterator"])["Records"]
    assert [record["eventName"] for record in records] == ["INSERT", "REMOVE"]


def test_ordinary_errors_keep_their_form(db, client):
    put(client)
    guarded = {"ConditionExpression": "attribute_not_exists(pk)", "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
    assert failure(client.put_item, TableName="orders", Item=item("a"), **guarded)["Item"] == item("a")
    assert db.counts.write_units == 2
    assert code(client.get_item, TableName="missing", Key=item("a")) == "ResourceNotFoundException"
    assert code(client.put_item, TableName="orders", Item={"other": {"S": "x"}}) == "ValidationException"
    assert code(client.describe_contributor_insights, TableName="orders") == "UnknownOperationException"
    too_large = {"PutRequest": {"Item": item("z", text="x" * 500_000)}}
    for requests in (puts("bb"), puts(range(26)), [*puts("b"), too_large]):
        assert code(client.batch_write_item, RequestItems={"orders": requests}) == "ValidationException"
    assert keys(db) == "a"


def test_consumed_capacity_follows_the_unit_rules(client):
    total, indexes = {"ReturnConsumedCapacity": "TOTAL"}, {"ReturnConsumedCapacity": "INDEXES"}

    def cost(reply):
        return reply["ConsumedCapacity"]["CapacityUnits"]

    written = client.put_item(TableName=ARN, Item=item("a", user="u", text="x" * 5000), **indexes)
    assert written["ConsumedCapacity"] == {
        "TableName": ARN,
        "CapacityUnits": 10,
        "Table": {"CapacityUnits": 5},
        "GlobalSecondaryIndexes": {"by-user": {"CapacityUnits": 5}},
    }
    assert cost(get(client, ProjectionExpression="pk", **total)) == 1
    assert cost(get(client, ConsistentRead=True, **total)) == 2
    assert cost(get(client, "missing", **total)) == 0.5
    assert cost(by_user(client, Select="COUNT", **total)) == 1
    assert cost(client.scan(TableName="orders", FilterExpression="attribute_exists(nope)", **total)) == 1
    read = client.transact_get_items(TransactItems=[{"Get": {"TableName": "orders", "Key": item("a")}}], **total)
    assert read["ConsumedCapacity"] == [{"TableName": "orders", "CapacityUnits": 4, "ReadCapacityUnits": 4}]
    assert cost(client.put_item(TableName="orders", Item=item("a", user="v"), **total)) == 5 + 5 + 1
    batch = client.batch_write_item(RequestItems={"orders": puts("bcd")}, **total)
    assert batch["ConsumedCapacity"] == [{"TableName": "orders", "CapacityUnits": 3}]


def test_capacity_runs_out_refills_and_can_be_overdrawn(db, client):
    db.capacity("orders", write=0.002, **SLOW)
    put(client, "a")
    put(client, "b", text="x" * 2500)
    assert code(put, client, "c") == THROTTLED
    assert get(client)["Item"] == item("a")
    wait(1000)
    assert code(put, client, "c") == THROTTLED
    wait(500)
    put(client, "d")
    db.capacity("orders", write=0.002, **SLOW)
    assert code(put, client, "c") == THROTTLED
    db.capacity("orders", write=100)
    put(client, "e")
    assert (keys(db), db.counts.refused) == ("abde", 3)


@pytest.mark.parametrize(
    ("limit", "error", "member"),
    [
        ("ProvisionedThroughputExceeded", THROTTLED, "ThrottlingReasons"),
        ("AccountLimitExceeded", "RequestLimitExceeded", "ThrottlingReasons"),
        ("MaxOnDemandThroughputExceeded", "ThrottlingException", "throttlingReasons"),
    ],
)
def test_each_limit_has_its_wire_form(db, client, limit, error, member):
    heard = overhear(client)
    db.capacity("orders", read=0, limit=limit)
    assert code(get, client) == error
    db.throttle(f"TableRead{limit}")
    assert code(get, client) == error
    db.capacity("orders", read=0, limit=limit, reasons=False)
    assert code(get, client) == error
    db.throttle(None, code=error)
    assert code(get, client) == error
    listed = [{"reason": f"TableRead{limit}", "resource": ARN}]
    assert [json.loads(reply["body"]).get(member) for reply in heard] == [listed, listed, None, None]


def test_indexes_and_keys_have_their_own_capacity(db, client):
    heard = overhear(client)

    def reason(call, *args):
        assert code(call, client, *args) == THROTTLED
        return tuple(json.loads(heard[-1]["body"])["ThrottlingReasons"][0].values())

    db.capacity("orders", per_key=0.001, **SLOW)
    db.capacity("orders", index="by-user", read=0, write=0.001, **SLOW)
    put(client, "hot")
    assert reason(put, "hot") == ("TableWriteKeyRangeThroughputExceeded", ARN)
    put(client, "a", user="u")
    assert reason(put, "b") == ("IndexWriteProvisionedThroughputExceeded", f"{ARN}/index/by-user")
    assert reason(by_user) == ("IndexReadProvisionedThroughputExceeded", f"{ARN}/index/by-user")
    assert get(client, "hot")["Item"] == item("hot")
    db.capacity("orders", index="by-user", per_key=0.001, **SLOW)
    assert [by_user(client, user)["Count"] for user in "uuv"] == [1, 1, 0]
    assert reason(by_user) == ("IndexReadKeyRangeThroughputExceeded", f"{ARN}/index/by-user")
    db.throttle()
    assert reason(get) == ("TableReadProvisionedThroughputExceeded", ARN)


def test_capacity_cuts_batches_short_and_cancels_transactions(db, client):
    db.capacity("orders", read=0.001, write=0.002, **SLOW)
    assert client.batch_write_item(RequestItems={ARN: puts("abcd")})["UnprocessedItems"] == {ARN: puts("cd")}
    assert (db.requests[0].outcome, db.counts.offered, db.counts.refused) == ("partial", 4, 2)
    assert code(client.batch_write_item, RequestItems={"orders": puts("cd")}) == THROTTLED
    assert code(client.batch_execute_statement, Statements=inserts("cd")) == THROTTLED
    assert code(client.execute_statement, **inserts("c")[0]) == THROTTLED
    assert cancellation(client.transact_write_items, TransactItems=[{"Update": ADD}]) == [THROTTLED[:-9]]
    wanted = {"Keys": [item("a"), item("b")], "ConsistentRead": True}
    reply = client.batch_get_item(RequestItems={"orders": wanted})
    assert reply["Responses"] == {"orders": [item("a")]}
    assert reply["UnprocessedKeys"] == {"orders": wanted | {"Keys": [item("b")]}}
    assert db.items("orders") == [{"pk": "a"}, {"pk": "b"}]


def test_a_committed_transaction_cannot_be_cancelled(db, client):
    request = {"TransactItems": [{"Update": ADD}], "ClientRequestToken": "t"}
    client.transact_write_items(**request)
    db.cancel("TransactionConflict")
    client.transact_write_items(**request)
    assert db.items("orders") == [{"pk": "a", "n": 1}]


def test_scripted_partial_batches_and_cancellations(db, client):
    db.partial(1, times=2, code="InternalServerError")
    db.partial(0)
    db.cancel("TransactionConflict")
    put(client, "a")  # neither a batch nor a transaction
    assert client.batch_write_item(RequestItems={"orders": puts("bc")})["UnprocessedItems"] == {"orders": puts("c")}
    responses = client.batch_execute_statement(Statements=inserts("de"))["Responses"]
    assert [each.get("Error", {}).get("Code") for each in responses] == [None, "InternalServerError"]
    assert client.batch_write_item(RequestItems={"orders": puts("f")})["UnprocessedItems"] == {"orders": puts("f")}
    assert cancellation(client.execute_transaction, TransactStatements=inserts("gh")) == ["TransactionConflict", "None"]
    assert keys(db) == "abd"


def test_a_token_commits_once_for_ten_minutes(db, client):
    check = {"TableName": "orders", "Key": item("b"), "ConditionExpression": "attribute_exists(pk)"}
    request = {"TransactItems": [{"Update": ADD}, {"ConditionCheck": check}], "ClientRequestToken": "token"}
    assert cancellation(client.transact_write_items, **request) == ["None", "ConditionalCheckFailed"]
    assert keys(db) == ""
    put(client, "b")
    client.transact_write_items(**request)
    wait(590)
    client.transact_write_items(**request, ReturnConsumedCapacity="NONE")
    changed = code(client.transact_write_items, **request, ReturnConsumedCapacity="TOTAL")
    assert changed == "IdempotentParameterMismatchException"
    assert db.items("orders")[0]["n"] == 1
    wait(11)
    client.transact_write_items(**request)
    assert db.items("orders")[0]["n"] == 2


def test_partiql(db, client):
    def run(statement, *parameters):
        extra = {"Parameters": list(parameters)} if parameters else {}
        return client.execute_statement(Statement=statement, **extra)["Items"]

    run("INSERT INTO orders VALUE {'pk': 'a', 'n': -1, 'user': ?, 'm': {'l': [1, 'it''s', <<2>>]}}", {"S": "u"})
    run("update orders set n = n + 3 set m.l[0] = true where pk=? and gone is missing", {"S": "a"})
    assert db.items("orders") == [{"pk": "a", "n": 2, "user": "u", "m": {"l": [True, "it's", {2}]}}]
    assert run('SELECT n FROM "orders" WHERE "pk"=?', {"S": "a"}) == [{"n": {"N": "2"}}]
    assert run("SELECT pk FROM \"orders\".\"by-user\" WHERE user IN ['u', 'v'] AND begins_with(pk, 'a')") == [item("a")]
    assert code(run, "UPDATE orders SET n = 1 WHERE pk = 'missing'") == "ConditionalCheckFailedException"
    assert code(run, "DELETE FROM orders WHERE n = 2") == "ValidationException"
    assert cancellation(client.execute_transaction, TransactStatements=inserts("ba")) == ["None", "DuplicateItem"]
    for _ in range(2):
        client.execute_transaction(TransactStatements=inserts("cd"), ClientRequestToken="token")
        run("DELETE FROM orders WHERE pk = ?", {"S": "a"})
    assert run("SELECT * FROM orders") == [item("c"), item("d")]
    assert run("DELETE FROM orders WHERE pk = 'c' RETURNING ALL OLD *") == [item("c")]


@pytest.mark.parametrize(
    ("fault", "args", "raised"),
    [
        ("fail", (), ClientError),
        ("reply", (502, b"Bad Gateway"), ClientError),
        ("reset", (), ConnectionClosedError),
        ("hang", (), ReadTimeoutError),
        ("corrupt", ("cut-off",), (ConnectionClosedError, ChecksumError)),  # some releases ignore the length
    ],
)
def test_a_fault_applies_the_write_only_when_told_to(db, fault, args, raised):
    checking = Config(retries={"total_max_attempts": 1, "mode": "legacy"})  # only legacy raises on a bad checksum
    client = db.client(config=IMPATIENT if fault == "hang" else checking)
    for applied in (False, True):
        getattr(db, fault)(*args, applied=applied)
        with pytest.raises(raised):
            client.update_item(**ADD)
    assert get(db.client())["Item"]["n"] == {"N": "1"}
    assert db.requests[0].outcome == ("InternalServerError" if fault == "fail" else fault)


def test_stock_boto3_counts_twice_when_a_reply_is_lost(db):
    db.lose_reply()
    db.client().update_item(**ADD)
    assert db.items("orders") == [{"pk": "a", "n": 2}]


def test_fail_sends_any_error(db, client):
    db.fail("ReplicatedWriteConflictException", message="busy", headers={"x-amz-retry-after": 5})
    db.fail("ConditionalCheckFailedException", members={"Item": item("a")})
    reply = failure(put, client)
    assert (reply["Error"]["Message"], reply["ResponseMetadata"]["HTTPStatusCode"]) == ("busy", 409)
    assert reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-retry-after"] == "5"
    assert failure(put, client)["Item"] == item("a")


def test_spoiled_replies(db, client):
    heard = overhear(client)
    for how in ("bad-checksum-header", "html", "drip"):
        db.corrupt(how)
        put(client)
    db.corrupt("gzip")
    with pytest.raises(UnicodeDecodeError):  # botocore does not unzip
        put(client)
    unreadable, html, dripped, zipped = heard
    assert not unreadable["headers"]["x-amz-crc32"].isdigit()
    assert html["body"].startswith(b"<html>")
    assert "x-amz-crc32" not in html["headers"]
    assert gzip.decompress(zipped["body"]) == dripped["body"] == b"{}"
    assert int(zipped["headers"]["x-amz-crc32"]) == zlib.crc32(zipped["body"])
    db.corrupt("checksum")
    with pytest.raises(ChecksumError):
        put(db.client(config=Config(retries={"total_max_attempts": 1, "mode": "legacy"})))


def test_slow_replies(db, client):
    db.latency = 0.01
    db.delay(0.01)
    start = clock.now()
    put(client, "a")
    assert clock.now() - start >= 0.019
    db.delay(60)
    with pytest.raises(ReadTimeoutError):
        put(db.client(config=IMPATIENT), "b")
    put(client, "c")  # not held up by the reply that is still due
    assert keys(db) == "abc"


def test_faults_fire_in_turn_where_they_match(db, client):
    db.fail("A", operation="GetItem")
    db.fail("B", table="other")
    db.fail("C", after=1, times=2)
    db.fail("D", times=None)
    put(client)
    assert [code(put, client) for _ in range(4)] + [code(get, client)] == list("CCDDA")
    db.outage(60)
    assert failure(client.list_tables)["ResponseMetadata"]["HTTPStatusCode"] == 503
    wait(61)
    assert code(client.describe_table, TableName="other") == "B"
    db.outage(60)
    db.heal()
    assert client.list_tables()["TableNames"] == ["orders"]


def test_chance_follows_the_seed():
    def outcomes(seed):
        with FakeDynamoDB(seed=seed) as db:
            db.reply(200, b"{}", chance=0.5)
            client = db.client()
            for _ in range(40):
                client.list_tables()
        return [request.outcome for request in db.requests]

    first = outcomes(1)
    assert first == outcomes(1) != outcomes(2)
    assert 10 < first.count("reply") < 30


def test_threads_lose_no_updates(http):
    with FakeDynamoDB(http=http, record=False) as db, ThreadPoolExecutor(8) as pool:
        db.create_table("orders")
        client = db.client()
        list(pool.map(lambda _: client.update_item(**ADD), range(64)))
    assert (db.items("orders")[0]["n"], db.counts.requests, db.requests) == (64, 64, [])


def test_in_process_any_client_is_answered_without_a_socket(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    with FakeDynamoDB() as db:
        db.create_table("orders")
        for name, value in db.environ.items():
            monkeypatch.setenv(name, value)
        client = boto3.Session().client("dynamodb", config=ONCE)
        client.meta.events.register("before-send", lambda request, **_: request.headers.update(seen="yes"))
        db.refuse()
        with pytest.raises(EndpointConnectionError):
            put(client, "a")
        put(client, "b")
    with pytest.raises(EndpointConnectionError):
        put(client, "c")
    assert (keys(db), db.requests[-1].headers["seen"]) == ("b", "yes")


def test_in_process_a_hang_lasts_the_read_timeout():
    with FakeDynamoDB() as db, clock.skipping_waits():
        client = db.client(config=ONCE.merge(Config(read_timeout=5000)))
        db.hang(times=2)
        start = clock.now()
        with pytest.raises(ReadTimeoutError):
            client.list_tables()
        client.meta.events.register("before-send", lambda request, **_: vars(request).update(context=shorter))
        shorter = {"read_timeout": 1000}
        with pytest.raises(ReadTimeoutError):
            client.list_tables()
        assert 6000 <= clock.now() - start < 7000


def test_closing_the_server_ends_its_threads_and_hung_calls():
    threads = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool, FakeDynamoDB(http=True) as db:
        with pytest.raises(ValueError, match="http=False"):
            db.refuse()
        db.hang()
        call = pool.submit(db.client(config=ONCE).list_tables)
        while not db.requests and not call.done():
            clock.sleep(0.001)
    assert isinstance(call.exception(), ConnectionClosedError)
    assert set(threading.enumerate()) <= threads


def test_fakes_share_nothing_with_each_other_or_mock_aws():
    environment = dict(os.environ)
    with FakeDynamoDB() as one, FakeDynamoDB() as two:
        one.create_table("orders")
        assert dict(os.environ) == environment
        with mock_aws():
            assert one.client().list_tables()["TableNames"] == ["orders"]
            assert two.session().client("dynamodb").list_tables()["TableNames"] == []
            assert boto3.client("dynamodb").list_tables()["TableNames"] == []
        assert one.items("orders") == []


def test_importing_without_moto_names_the_extra():
    program = "import sys; sys.modules['moto'] = None; import dynamo_retry.testing"
    assert (
        "dynamo-retry[testing]" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr.decode()
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda db: db.capacity("orders", write=-1), "write must be a number"),
        (lambda db: db.capacity("orders", limit="Slow"), "limit must be one of"),
        (lambda db: db.capacity("orders", index="nope"), "no global index"),
        (lambda db: db.create_table("orders"), "already exists"),
        (lambda db: db.items("nope"), "no table"),
        (lambda db: db.client("dynamodb"), "session must be"),
        (lambda db: db.throttle(operation="put_item"), "PutItem"),
        (lambda db: db.throttle(3), "reason must be"),
        (lambda db: db.partial(operation="PutItem"), "BatchWriteItem"),
        (lambda db: db.fail(chance=2), "from 0 to 1"),
        (lambda db: db.fail(time=2), "unexpected keyword 'time'"),
        (lambda db: db.reset(3), "applied must be"),
        (lambda db: db.cancel(), "needs a reason"),
        (lambda db: db.corrupt("mangle"), "cut-off"),
        (lambda db: db.reply(200, "text"), "must be bytes"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with FakeDynamoDB() as db:
        db.create_table("orders")
        with pytest.raises((TypeError, ValueError), match=message):
            mistake(db)


def test_a_stalled_request_is_applied_late_even_after_its_client_has_left(db):
    client = db.client(config=Config(read_timeout=1, retries={"total_max_attempts": 1}))
    db.stall(0.5)
    db.stall(3)
    client.put_item(TableName="orders", Item={"pk": {"S": "a"}})
    with pytest.raises(ReadTimeoutError):
        client.put_item(TableName="orders", Item={"pk": {"S": "b"}})
    assert db.items("orders") == [{"pk": "a"}]
    clock.sleep(2)
    assert db.items("orders") == [{"pk": "a"}, {"pk": "b"}]


def test_a_transaction_over_4_mb_is_refused(db):
    puts = [{"Put": {"TableName": "orders", "Item": {"pk": str(n), "pad": "x" * 390_000}}} for n in range(15)]
    with pytest.raises(ClientError, match="ValidationException"):
        db.resource().meta.client.transact_write_items(TransactItems=puts)


def test_a_select_in_a_batch_needs_its_key(db):
    (result,) = db.client().batch_execute_statement(Statements=[{"Statement": "SELECT * FROM orders"}])["Responses"]
    assert result["Error"]["Code"] == "ValidationError"


@pytest.mark.parametrize(("routers", "refused"), [(1, range(1)), (10, range(3, 30))])
def test_many_routers_refuse_a_few_requests_below_the_limit(db, routers, refused):
    client = db.client(config=ONCE)
    db.capacity("orders", write=20, routers=routers)
    for _ in range(200):
        clock.sleep(1 / 18)
        with suppress(ClientError):
            client.delete_item(TableName="orders", Key={"pk": {"S": "a"}})
    assert db.counts.refused in refused
