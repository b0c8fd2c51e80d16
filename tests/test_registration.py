"""Which clients a registration covers, and what it leaves as it was."""

import copy
import gc
import weakref

import boto3
import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ChecksumError, ClientError
from botocore.stub import Stubber

from dynamo_retry import override, register

GET = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
MODES = ["legacy", "standard", "adaptive"]
STOCK = 1


def attempts(db, client, operation="get_item", request=GET):
    """How often the client sends a call that meets a conflict. Stock botocore never retries one."""
    before = len(db.requests)
    db.fail("TransactionConflictException", times=20)
    with pytest.raises(ClientError, match="TransactionConflictException"):
        getattr(client, operation)(**request)
    db.heal()
    return len(db.requests) - before


def test_a_session_covers_its_earlier_and_later_clients_and_no_others(db):
    session = db.session()
    used, unused, table = session.client("dynamodb"), session.client("dynamodb"), db.resource(session).Table("orders")
    streams, stranger = session.client("dynamodbstreams"), db.client()
    assert attempts(db, used) == STOCK
    register(session, max_attempts=3)
    assert [attempts(db, client) for client in (used, unused, session.client("dynamodb"))] == [3, 3, 3]
    assert attempts(db, table, request={"Key": {"pk": "a"}}) == 3
    for client in streams, session.client("dynamodbstreams"):
        assert attempts(db, client, "list_streams", {}) == 3
    assert attempts(db, stranger) == STOCK


def test_a_botocore_session(db):
    session = botocore.session.get_session()
    register(session, max_attempts=3)
    assert attempts(db, session.create_client("dynamodb", endpoint_url=db.endpoint_url)) == 3


@pytest.mark.parametrize("target", ["client", "resource", "table"])
def test_a_client_a_resource_or_a_table_covers_that_one_client(db, target):
    session = db.session()
    resource = session.resource("dynamodb")
    register(
        {"client": resource.meta.client, "resource": resource, "table": resource.Table("other")}[target], max_attempts=3
    )
    assert attempts(db, resource.Table("orders"), request={"Key": {"pk": "a"}}) == 3
    assert attempts(db, session.client("dynamodb")) == STOCK


def test_the_process_covers_earlier_and_later_sessions_until_the_block_ends(db):
    session = db.session()
    clients = [session.client("dynamodb")]
    with register(max_attempts=3):
        clients += [session.client("dynamodb"), db.client()]
        assert [attempts(db, client) for client in clients] == [3, 3, 3]
    assert [attempts(db, client) for client in [*clients, db.client()]] == [STOCK] * 4


@pytest.mark.parametrize("order", [("client", "session", "process"), ("process", "session", "client")])
def test_the_most_specific_registration_governs_and_hands_back(db, order):
    session = db.session()
    client = session.client("dynamodb")
    plan = {"client": (client, 2), "session": (session, 3), "process": (None, 4)}
    made = {name: register(plan[name][0], max_attempts=plan[name][1]) for name in order}
    with made["process"]:
        for name, (_, limit) in plan.items():
            assert attempts(db, client) == limit
            made[name].unregister()
        assert attempts(db, client) == STOCK


@pytest.mark.parametrize("level", ["client", "session", "process"])
def test_registering_again_replaces(db, level):
    session = db.session()
    client = session.client("dynamodb")
    target = {"client": client, "session": session, "process": None}[level]
    with register(target, max_attempts=5) as first, register(target, max_attempts=2) as second:
        assert attempts(db, client) == 2
        first.unregister()
        assert attempts(db, client) == 2
        second.unregister()
        assert attempts(db, client) == STOCK


def test_a_call_under_way_finishes_as_it_began(db):
    client = db.client()
    retries = register(client, max_attempts=3)
    retries.subscribe(lambda _: retries.unregister())
    assert [attempts(db, client), attempts(db, client)] == [3, STOCK]


def test_two_registrations_share_nothing(db):
    busy, idle = db.client(), db.client()
    first, second = register(busy), register(idle)
    untouched = second.stats()
    db.throttle(times=5)
    busy.get_item(**GET)
    assert first.report() != second.report()
    assert second.stats() == untouched
    assert "DynamoRetry" not in idle.get_item(**GET)["ResponseMetadata"]


@pytest.mark.parametrize("mode", MODES)
def test_each_retry_mode_gives_way(db, mode):
    client = db.client(config=Config(retries={"mode": mode}))
    register(client)
    db.throttle(times=3)
    db.fail(times=6)
    db.reset(times=3)
    metadata = client.get_item(**GET)["ResponseMetadata"]
    assert metadata["RetryAttempts"] == 12
    assert not {"MaxAttemptsReached", "RetryQuotaReached"} & metadata.keys()
    assert not any("max=" in request.headers["amz-sdk-request"] for request in db.requests)


@pytest.mark.parametrize("mode", MODES)
def test_after_unregister_a_client_fails_exactly_as_stock_does(db, mode, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    session, config = db.session(), Config(retries={"mode": mode, "total_max_attempts": 3})
    stock, client = (session.client("dynamodb", config=config) for _ in range(2))
    with register(client):
        client.get_item(**GET)

    def behaviour(client):
        db.requests.clear()
        db.fail(times=3, headers={"x-amzn-RequestId": "same"})
        with pytest.raises(ClientError) as caught:
            client.get_item(**GET)
        db.corrupt(times=3)
        try:
            corrupt = client.get_item(**GET)["ResponseMetadata"]["RetryAttempts"]
        except ChecksumError:
            corrupt = "raised"
        return str(caught.value), caught.value.response, corrupt, [r.headers["amz-sdk-request"] for r in db.requests]

    assert behaviour(client) == behaviour(stock)
    assert len(db.requests) == 6


def test_other_services_are_untouched(db):
    session = db.session()
    earlier = session.client("sqs")
    with register(), register(session):
        for client in earlier, session.client("sqs"):
            db.fail("TransactionConflictException", times=20)
            with pytest.raises(ClientError) as caught:
                client.list_queues()
            assert caught.value.response["ResponseMetadata"]["RetryAttempts"] == 0
            assert not [name for name in vars(client) if "dynamo" in name]


def test_disabled_leaves_boto3_as_it_is_whatever_else_is_registered(db, monkeypatch):
    session = db.session()
    register(session, max_attempts=3)
    client = session.client("dynamodb")
    monkeypatch.setenv("DYNAMO_RETRY_ENABLED", "false")
    with register(client), override(enabled=True):
        assert attempts(db, client) == STOCK
    assert attempts(db, client) == 3


def test_a_stubbers_replies_pass_through(db):
    client = db.client()
    register(client)
    remainder = {"UnprocessedKeys": {"orders": {"Keys": [GET["Key"]]}}}
    with Stubber(client) as stubber:
        stubber.add_response("batch_get_item", dict(remainder), {"RequestItems": remainder["UnprocessedKeys"]})
        stubber.add_client_error("get_item", "ProvisionedThroughputExceededException", "Slow down")
        assert client.batch_get_item(RequestItems=remainder["UnprocessedKeys"]) == remainder
        with pytest.raises(client.exceptions.ProvisionedThroughputExceededException, match=r"Slow down$"):
            client.get_item(**GET)
    assert db.requests == []


def test_untroubled_calls_are_exactly_stocks(db):
    session = db.session()
    stock, client = session.client("dynamodb"), session.client("dynamodb")
    register(client)
    item = {"pk": {"S": "a"}, "blob": {"B": b"\xff"}}
    calls = {
        "put_item": {"TableName": "orders", "Item": item},
        "get_item": GET,
        "scan": {"TableName": "orders", "ReturnConsumedCapacity": "TOTAL"},
        "batch_write_item": {"RequestItems": {"orders": [{"PutRequest": {"Item": item}}]}},
        "batch_get_item": {"RequestItems": {"orders": {"Keys": [GET["Key"]]}}},
        "delete_item": GET | {"ConditionExpression": "attribute_not_exists(pk)"},
    }

    def exchange(client, operation):
        try:
            response, text = getattr(client, operation)(**calls[operation]), None
        except ClientError as error:
            response, text = error.response, (type(error), str(error))
        del response["ResponseMetadata"]["RequestId"], response["ResponseMetadata"]["HTTPHeaders"]["x-amzn-requestid"]
        return response, text, db.requests[-1].body, sorted(db.requests[-1].headers)

    for operation in calls:
        assert exchange(client, operation) == exchange(stock, operation)
    assert len(db.requests) == 2 * len(calls)  # the library makes no call of its own


def test_a_wrong_target_is_refused_by_name(db):
    for target, name in [
        ("orders", "str"),
        (boto3, "module"),
        (boto3.Session, "class"),
        (db.client(None, "sqs"), "sqs"),
    ]:
        with pytest.raises(TypeError, match=rf"register\(\) takes .*{name}"):
            register(target)


def test_a_registration_keeps_neither_session_nor_client_alive(db):
    session = db.session()
    with register(session):
        client = session.client("dynamodb")
        client.get_item(**GET)
        references = weakref.ref(session), weakref.ref(client)
        del session, client
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_a_registered_session_can_still_be_copied_and_the_copy_is_stock(db):
    session = boto3.Session()
    retries = register(session)
    db.client(copy.deepcopy(session)).list_tables()
    assert retries.stats().total.calls == 0
