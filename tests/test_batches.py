"""Batches finish inside the call, or say exactly what is left."""

import copy
import json
import pickle
import tracemalloc
from decimal import Decimal

import boto3
import pytest
from boto3.dynamodb.types import Binary, TypeSerializer
from botocore.exceptions import ClientError, ConnectionClosedError, NoCredentialsError
from moto import mock_aws

from dynamo_retry import BatchIncomplete, OutcomeUnknown, clock, deadline, explain, is_retryable, override, register

ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/orders"
THROTTLED = "ProvisionedThroughputExceededException"


def row(pk):
    blob = Binary(b"\xff\x00" + pk.encode())
    return {"pk": pk, "price": Decimal("0.10000000000000000000000000000000000001"), "blob": blob, "in": [{"s": {blob}}]}


class Caller:
    """A client that speaks either the resource layer's types or the wire's."""

    def __init__(self, client, plain=True):
        self.client, self._plain = client, plain

    def typed(self, item):
        return item if self._plain else TypeSerializer().serialize(item)["M"]

    def rows(self, pks):
        return [self.typed(row(pk)) for pk in pks]

    def puts(self, pks):
        return [{"PutRequest": {"Item": item}} for item in self.rows(pks)]

    def keys(self, pks, **options):
        return {"Keys": [self.typed({"pk": pk}) for pk in pks], **options}

    def write(self, pks, **more):
        return self.client.batch_write_item(RequestItems={"orders": self.puts(pks)}, **more)

    def get(self, pks, **more):
        return self.client.batch_get_item(RequestItems={"orders": self.keys(pks)}, **more)

    def execute(self, template, pks, **more):
        return self.client.batch_execute_statement(Statements=[{"Statement": template % pk} for pk in pks], **more)


INSERT, SELECT = "INSERT INTO orders VALUE {'pk': '%s'}", "SELECT * FROM orders WHERE pk = '%s'"


@pytest.fixture
def caller(db):
    client = db.resource().meta.client
    with register(client):
        yield Caller(client)


@pytest.fixture(params=["client", "resource-before", "resource-after"])
def any_caller(request, db):
    session = db.session()
    earlier = db.resource(session) if request.param == "resource-before" else None
    with register(session):
        if request.param == "client":
            yield Caller(db.client(session), plain=False)
        else:
            yield Caller((earlier or db.resource(session)).meta.client)


def stored(db, table="orders"):
    return "".join(item["pk"] for item in db.items(table))


def sizes(db):
    """The entries in each request."""
    bodies = [request.body.get("RequestItems") or {"": request.body["Statements"]} for request in db.requests]
    return [sum(len(part if isinstance(part, list) else part["Keys"]) for part in body.values()) for body in bodies]


def codes(reply):
    return [result.get("Error", {}).get("Code") for result in reply["Responses"]]


@pytest.mark.parametrize("orders", ["orders", ARN], ids=["name", "arn"])
def test_writes_and_reads_of_several_tables_are_completed_and_merged(db, any_caller, orders):
    db.create_table("users", indexes={"by-user": "user"})
    db.partial(2, times=None)
    delete = {"DeleteRequest": {"Key": any_caller.typed({"pk": "z"})}}
    request = {orders: [*any_caller.puts("abc"), delete], "users": any_caller.puts("def")}
    untouched = copy.deepcopy(request)
    reply = any_caller.client.batch_write_item(RequestItems=request, ReturnConsumedCapacity="INDEXES")
    assert (sizes(db), reply["UnprocessedItems"], request) == ([7, 5, 3, 1], {}, untouched)
    assert db.items("orders") + db.items("users") == list(map(row, "abcdef"))
    assert reply["ConsumedCapacity"] == [
        {"TableName": orders, "CapacityUnits": 4, "Table": {"CapacityUnits": 4}},
        {"TableName": "users", "CapacityUnits": 3, "Table": {"CapacityUnits": 3}},
    ]

    projection = {"ProjectionExpression": "#k", "ExpressionAttributeNames": {"#k": "pk"}, "ConsistentRead": True}
    request = {orders: any_caller.keys("axbc"), "users": any_caller.keys("deyf", **projection)}
    reply = any_caller.client.batch_get_item(RequestItems=request, ReturnConsumedCapacity="TOTAL")
    assert reply["Responses"] == {orders: any_caller.rows("abc"), "users": any_caller.keys("def")["Keys"]}
    assert reply["UnprocessedKeys"] == {}
    assert [used["CapacityUnits"] for used in reply["ConsumedCapacity"]] == [2, 4]


def test_a_remainder_keeps_the_callers_spelling_and_options(db, caller):
    rest = {"Responses": {"orders": []}, "UnprocessedKeys": {"orders": {"Keys": [{"pk": {"S": "b"}}]}}}
    db.reply(200, json.dumps(rest).encode())
    reply = caller.client.batch_get_item(RequestItems={ARN: caller.keys("ab", ProjectionExpression="pk")})
    assert db.requests[1].body["RequestItems"] == {ARN: {"Keys": [{"pk": {"S": "b"}}], "ProjectionExpression": "pk"}}
    assert reply["Responses"] == {ARN: []}


def test_binary_and_numeric_keys_survive_the_rounds(db, caller):
    caller.client.create_table(
        TableName="blobs",
        KeySchema=[{"AttributeName": "b", "KeyType": "HASH"}, {"AttributeName": "n", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": name.upper()} for name in "bn"],
        BillingMode="PAY_PER_REQUEST",
    )
    keys = [{"b": Binary(bytes([250 + n])), "n": Decimal(n) / 4} for n in range(4)]
    db.partial(1, times=None)
    caller.client.batch_write_item(RequestItems={"blobs": [{"PutRequest": {"Item": key}} for key in keys]})
    assert caller.client.batch_get_item(RequestItems={"blobs": {"Keys": keys}})["Responses"] == {"blobs": keys}


def test_collection_metrics_and_index_capacity_are_merged(db, caller):
    for pk, rest in (("a", {"orders": [{"PutRequest": {"Item": {"pk": {"S": "b"}}}}]}), ("b", {})):
        reply = {
            "UnprocessedItems": rest,
            "ItemCollectionMetrics": {"orders": [{"ItemCollectionKey": {"pk": {"S": pk}}}]},
            "ConsumedCapacity": [{"TableName": "orders", "LocalSecondaryIndexes": {"i": {"CapacityUnits": 1.5}}}],
        }
        db.reply(200, json.dumps(reply).encode())
    reply = caller.write("ab", ReturnItemCollectionMetrics="SIZE", ReturnConsumedCapacity="INDEXES")
    assert reply["ItemCollectionMetrics"] == {"orders": [{"ItemCollectionKey": {"pk": pk}} for pk in "ab"]}
    assert reply["ConsumedCapacity"] == [{"TableName": "orders", "LocalSecondaryIndexes": {"i": {"CapacityUnits": 3}}}]


def test_a_completed_batch_looks_like_an_untroubled_one(db, caller):
    for call in (caller.write, caller.get, lambda pks: caller.execute(SELECT, pks)):
        db.heal()
        with override(enabled=False):
            stock = call("abcdef")
        db.partial(1, times=None)
        reply = call("abcdef")
        assert explain(reply).attempts == 6
        assert reply | {"ResponseMetadata": None} == stock | {"ResponseMetadata": None}


def test_once_a_pacer_asks_what_a_batch_costs_it_asks_in_every_round(db, caller):
    db.capacity("orders", write=2)
    assert "ConsumedCapacity" not in caller.write("abcdefghijklmnop")
    asked = ["ReturnConsumedCapacity" in request.body for request in db.requests]
    assert asked == sorted(asked)
    assert asked[-1]


def test_errors_between_rounds_resend_only_the_remainder(db, caller):
    for call in (caller.write, caller.get):
        db.requests.clear()
        for fault in (db.throttle, db.fail, db.lose_reply, db.refuse, db.corrupt):
            db.partial(1)
            fault()
        reply = call("abcdef")
        assert sizes(db) == [6, 5, 5, 4, 4, 3, 3, 2, 2, 1, 1]
    assert reply["Responses"]["orders"] == db.items("orders") == caller.rows("abcdef")


def test_rounds_back_off(db, caller):
    db.partial(0, times=4)
    with override(jitter="none", pacing=False):
        attempts = caller.write("ab")["ResponseMetadata"]["DynamoRetry"]["Attempts"]
    assert all(each["Wait"] >= least * 0.99 for each, least in zip(attempts, [0, 0.05, 0.1, 0.2, 0.4], strict=True))


def test_progress_is_not_an_attempt_and_restarts_the_deadline(db, caller):
    db.partial(1, times=None)
    start = clock.now()
    with override(max_attempts=1, deadline=30, wait=lambda _: 10, pacing=False):
        caller.write("abcdefgh")
    assert stored(db) == "abcdefgh"
    assert clock.now() - start > 60


def test_progress_does_not_restart_a_deadline_block(db, caller):
    db.partial(1, times=None)
    with override(wait=lambda _: 10, pacing=False), deadline(29), pytest.raises(BatchIncomplete) as caught:
        caller.write("abcdefgh")
    assert (stored(db), caught.value.unprocessed) == ("abc", {"orders": caller.puts("defgh")})


def test_batch_writer_loads_a_small_table_in_order(db):
    db.capacity("orders", write=0.5)
    table, start = db.resource().Table("orders"), clock.now()
    with register(table), table.batch_writer(overwrite_by_pkeys=["pk"]) as writer:
        for version in range(2):
            for number in range(30):
                writer.put_item(Item={"pk": f"{number:02}", "version": version})
    assert [item["version"] for item in db.items("orders")] == [1] * 30
    assert clock.now() - start > 100


def test_batch_writer_is_loud_by_default_and_requeues_under_best_effort(db):
    table = db.resource().Table("orders")

    def load():
        db.partial(1)
        db.throttle()
        with table.batch_writer() as writer:
            for pk in "abc":
                writer.put_item(Item=row(pk))

    with register(table, max_attempts=1, pacing=False):
        with pytest.raises(BatchIncomplete):
            load()
        assert stored(db) == "a"
        with override(complete_batches="best_effort"):
            load()
    assert db.items("orders") == list(map(row, "abc"))


def test_a_reply_cut_by_its_size_is_continued_at_once(db, caller):
    large = [{"pk": {"S": pk}, "text": {"S": "x" * 340_000}} for pk in "abc"]
    rest = {"Responses": {"orders": large}, "UnprocessedKeys": {"orders": {"Keys": [{"pk": {"S": "d"}}]}}}
    db.reply(200, json.dumps(rest).encode())
    reply = caller.get("abcd")
    notes = reply["ResponseMetadata"]["DynamoRetry"]
    assert (len(reply["Responses"]["orders"]), notes["Sent"], notes["Waited"], notes["Kind"]) == (3, 2, 0, None)


STOPPERS = {
    THROTTLED: lambda db: db.throttle(times=None),
    "AccessDeniedException": lambda db: db.fail("AccessDeniedException"),
    "InternalServerError": lambda db: db.fail(times=None),
    "ConnectionClosedError": lambda db: db.reset(times=None),
    "EndpointConnectionError": lambda db: db.refuse(times=None),
    "ChecksumError": lambda db: db.corrupt(applied=False, times=None),
}


def cut_short(db, code):
    db.heal()
    db.partial(2)
    STOPPERS[code](db)


@pytest.mark.parametrize("code", STOPPERS)
def test_giving_up_raises_what_is_left_and_it_can_be_sent_again(db, any_caller, code):
    caller, client = any_caller, any_caller.client
    with override(max_attempts=3, pacing=False):
        cut_short(db, code)
        with pytest.raises(BatchIncomplete, match="3 of the batch's 5") as caught:
            caller.write("abcde", ReturnConsumedCapacity="TOTAL")
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.response["Error"]["Code"], error.operation_name) == (code, "BatchWriteItem")
        assert error.unprocessed == error.partial["UnprocessedItems"] == {"orders": caller.puts("cde")}
        assert error.partial["ConsumedCapacity"][0]["CapacityUnits"] == 2
        assert type(caught.value.__cause__).__name__ in (code, "ClientError")
        assert is_retryable(error) == (code != "AccessDeniedException")
        assert "price" not in f"{error} {error!r} {error.response}"
        db.heal()
        client.batch_write_item(RequestItems=error.unprocessed)
        assert db.items("orders") == list(map(row, "abcde"))

        cut_short(db, code)
        with pytest.raises(BatchIncomplete) as caught:
            client.batch_get_item(RequestItems={"orders": caller.keys("abcde", ConsistentRead=True)})
        assert caught.value.unprocessed == {"orders": caller.keys("cde", ConsistentRead=True)}
        assert not explain(caught.value).outcome_unknown
        db.heal()
        rest = client.batch_get_item(RequestItems=caught.value.unprocessed)
        assert caught.value.partial["Responses"]["orders"] + rest["Responses"]["orders"] == caller.rows("abcde")


@pytest.mark.parametrize("code", STOPPERS)
def test_best_effort_returns_what_is_left(db, caller, code):
    with override(complete_batches="best_effort", max_attempts=2, pacing=False):
        cut_short(db, code)
        assert caller.write("abcde")["UnprocessedItems"] == {"orders": caller.puts("cde")}
        cut_short(db, code)
        reply = caller.get("abcde")
    assert (reply["Responses"], reply["UnprocessedKeys"]) == (
        {"orders": caller.rows("ab")},
        {"orders": caller.keys("cde")},
    )
    assert "Error" not in reply
    assert reply["ResponseMetadata"]["HTTPStatusCode"] == 200
    assert explain(reply).attempts == len(db.requests) / 2 == (2 if code == "AccessDeniedException" else 3)


def test_best_effort_after_a_connection_error_sends_moto_nothing_more(instant_retries):
    with mock_aws():
        resource = boto3.Session().resource("dynamodb")
        caller = Caller(resource.meta.client)
        table = resource.create_table(
            TableName="orders",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        attempts = []

        def take_one_then_fail(request, **_):
            attempts.append(json.loads(request.body))
            if len(attempts) == 1:
                first = attempts[0]["RequestItems"]["orders"][:1]
                request.body = json.dumps({"RequestItems": {"orders": first}}).encode()
                request.headers["Content-Length"] = str(len(request.body))
            elif len(attempts) <= 3:
                raise ConnectionClosedError(endpoint_url=request.url)

        def leave_the_rest(response_dict, **_):
            if len(attempts) == 1:
                rest = {"orders": attempts[0]["RequestItems"]["orders"][1:]}
                response_dict["body"] = json.dumps({"UnprocessedItems": rest}).encode()
                response_dict["headers"].pop("x-amz-crc32", None)

        caller.client.meta.events.register("before-send.dynamodb.BatchWriteItem", take_one_then_fail)
        caller.client.meta.events.register("before-parse.dynamodb.BatchWriteItem", leave_the_rest)
        with register(resource, complete_batches="best_effort", max_attempts=2):
            assert caller.write("abc")["UnprocessedItems"] == {"orders": caller.puts("bc")}
        assert table.scan()["Items"] == caller.rows("a")


@pytest.mark.parametrize("mode", [True, "best_effort"])
def test_with_nothing_done_the_error_is_dynamodbs_own(db, caller, mode):
    db.throttle(times=None)
    with override(complete_batches=mode), pytest.raises(caller.client.exceptions.from_code(THROTTLED)):
        caller.write("ab")


@pytest.mark.parametrize("mode", ["raise", "strict"])
def test_a_write_that_was_possibly_done_is_incomplete(db, caller, mode):
    db.lose_reply()
    db.throttle(times=None)
    with override(unsafe_writes=mode), pytest.raises(BatchIncomplete, match="may not have been") as caught:
        caller.write("ab")
    assert caught.value.unprocessed == {"orders": caller.puts("ab")}
    assert explain(caught.value).outcome_unknown
    assert is_retryable(caught.value) == (len(db.requests) > 1) == (mode == "raise")


def test_strict_does_not_hand_back_a_doubtful_remainder_quietly(db, caller):
    db.partial(1)
    db.lose_reply()
    with override(unsafe_writes="strict", complete_batches="best_effort"), pytest.raises(BatchIncomplete):
        caller.write("ab")


def test_completion_can_be_turned_off(db, caller):
    with override(complete_batches=False):
        db.partial(1, times=2)
        assert caller.write("abc")["UnprocessedItems"] == {"orders": caller.puts("bc")}
        assert codes(caller.execute(INSERT, "de")) == [None, "ThrottlingError"]
        assert len(db.requests) == 2
        db.lose_reply()
        db.partial(1)
        assert explain(caller.write("fg")).outcome_unknown  # "g" is handed back, though it was written


@pytest.mark.parametrize("mode", [True, "best_effort"])
@pytest.mark.parametrize("statements", [False, True])
def test_an_error_outside_the_retry_loop_does_not_hide_the_work_done(db, caller, mode, statements):
    def lose_credentials(**_):
        if db.requests:
            raise NoCredentialsError

    caller.client.meta.events.register("before-sign", lose_credentials)
    db.partial(1)
    with override(complete_batches=mode), pytest.raises(BatchIncomplete, match="NoCredentialsError") as caught:
        caller.execute(INSERT, "ab") if statements else caller.write("ab")
    if statements:
        assert codes(caught.value.partial) == [None, "ThrottlingError"]
    else:
        assert caught.value.unprocessed == {"orders": caller.puts("b")}


@pytest.mark.parametrize("code", ["ThrottlingError", "ProvisionedThroughputExceeded", "TransactionConflict"])
def test_statements_are_completed_with_results_in_their_places(db, any_caller, code):
    any_caller.write("c")
    db.requests.clear()
    db.partial(2, code, times=None)
    reply = any_caller.execute(INSERT, "abcde", ReturnConsumedCapacity="TOTAL")
    assert (codes(reply), sizes(db), stored(db)) == ([None, None, "DuplicateItem", None, None], [5, 3, 1], "abcde")
    assert reply["ConsumedCapacity"] == [{"TableName": "orders", "CapacityUnits": 5}]
    found = [result.get("Item") for result in any_caller.execute(SELECT, "xaycz")["Responses"]]
    assert found == [None, any_caller.typed({"pk": "a"}), None, any_caller.typed(row("c")), None]


def test_an_internal_error_is_resent_for_a_read_statement_and_never_for_a_write(db, caller):
    db.partial(1, "InternalServerError", times=None)
    for mode in ("raise", "resend"):
        with override(unsafe_writes=mode):
            assert codes(caller.execute(INSERT, [mode, "b"])) == [None, "InternalServerError"]
    assert codes(caller.execute(SELECT, "ab")) == [None, None]
    assert sizes(db) == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (lambda db: db.partial(0, times=None), "ThrottlingError"),
        (lambda db: db.throttle(times=None), "ThrottlingError"),
        (lambda db: db.refuse(times=None), "ThrottlingError"),
        (lambda db: db.lose_reply(), "InternalServerError"),
        (lambda db: db.fail(applied=True), "InternalServerError"),
        (lambda db: db.reply(200, b"{}", applied=True), "InternalServerError"),
    ],
)
def test_statements_that_did_not_finish_fail_in_their_places(db, caller, fault, code):
    db.partial(1)
    fault(db)
    with override(max_attempts=3):
        reply = caller.execute(INSERT, "abc")
    assert codes(reply) == [None, code, code]
    assert stored(db) == ("a" if code == "ThrottlingError" else "abc")
    assert not explain(reply).retryable  # the first statement would run again


def test_write_statements_whose_only_reply_was_lost_are_unknown(db, caller):
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        caller.execute(INSERT, "ab")
    assert len(db.requests) == 1


def test_a_request_that_dynamodb_rejects_is_not_retried(db, caller):
    with pytest.raises(ClientError, match="duplicates") as caught:
        caller.write("aa")
    assert not isinstance(caught.value, BatchIncomplete)
    assert len(db.requests) == 1


def test_memory_does_not_grow_with_the_rounds(db, caller):
    pks = [f"{number:02}" for number in range(20)]
    for pk in pks:
        caller.client.put_item(TableName="orders", Item={"pk": pk, "text": "x" * 100_000})
    db.partial(1, times=None)
    caller.get(pks[:2])  # pays for the imports
    tracemalloc.start()
    try:
        assert len(caller.get(pks)["Responses"]["orders"]) == 20
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 20 * 100_000


def test_a_wait_that_looks_at_the_exception_copes_with_a_partial_batch(db):
    client = db.resource().meta.client
    register(client, wait=lambda state: len(state.outcome.exception().response["Error"]["Code"]) / 100)
    db.partial(1)
    client.batch_write_item(RequestItems={"orders": [{"PutRequest": {"Item": {"pk": name}}} for name in "abc"]})
    assert len(db.items("orders")) == 3
