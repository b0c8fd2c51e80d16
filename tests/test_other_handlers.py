"""The plugin beside the caller's own event handlers, and on clients that are not set up as usual."""

import json
from types import SimpleNamespace

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ReadTimeoutError

import dynamo_retry
from dynamo_retry import OutcomeUnknown, clock

KEY = {"pk": {"S": "a"}}
KEYS = [{"pk": {"S": name}} for name in "abc"]
PUTS = {"orders": [{"PutRequest": {"Item": key}} for key in KEYS]}


@pytest.fixture
def client(db):
    client = db.client()
    dynamo_retry.register(client)
    client.list_tables()  # so that the test's handlers come after ours
    db.requests.clear()
    return client


def rewriting(old, new, encode=True):
    def handler(params, **_):
        body = params["body"].decode().replace(old, new)
        params["body"] = body.encode() if encode else body

    return handler


@pytest.mark.parametrize("event", ["before-call", "before-call.dynamodb.DeleteItem"])
@pytest.mark.parametrize("encode", [True, False])
def test_a_body_that_a_handler_changed_is_the_one_resent(db, client, event, encode):
    db.create_table("tenant")
    client.meta.events.register(event, rewriting("orders", "tenant", encode))
    db.throttle(times=4)
    client.delete_item(TableName="orders", Key=KEY)
    assert [request.body["TableName"] for request in db.requests] == ["tenant"] * 5


def test_a_body_that_a_handler_changed_is_the_one_judged(db, client):
    client.meta.events.register("before-call", rewriting("SET n = :v", "ADD n :v"))
    db.lose_reply()
    with pytest.raises(dynamo_retry.OutcomeUnknown):
        client.update_item(
            TableName="orders", Key=KEY, UpdateExpression="SET n = :v", ExpressionAttributeValues={":v": {"N": "1"}}
        )
    assert db.items("orders") == [{"pk": "a", "n": 1}]


@pytest.mark.parametrize("event", ["before-parse.dynamodb.Scan", "before-parse.*.*"])
def test_a_handler_that_parses_the_reply_itself_does_not_fail_the_checksum(db, client, event):
    def parse(response_dict, customized_response_dict, **_):
        customized_response_dict.update(json.loads(response_dict["body"]))
        response_dict["body"] = b"{}"

    client.put_item(TableName="orders", Item=KEY)
    client.meta.events.register(event, parse)
    assert client.scan(TableName="orders")["Items"] == [KEY]
    assert len(db.requests) == 2


def test_a_stub_that_keeps_raising_ends_a_statement_batch_with_its_results(db, client):
    sent = []

    def stub(request, **_):
        sent.append(request)
        if len(sent) > 1:
            raise ReadTimeoutError(endpoint_url=request.url)

    client.meta.events.register("before-send", stub)
    db.partial(processed=1)
    statements = [{"Statement": f"INSERT INTO orders VALUE {{'pk': '{name}'}}"} for name in "ab"]
    results = client.batch_execute_statement(Statements=statements)["Responses"]
    assert [result.get("Error", {}).get("Code") for result in results] == [None, "InternalServerError"]
    assert len(sent) == 2


def test_a_batch_that_another_handler_stops_loses_nothing(db, client):
    def overrule(attempts, **_):
        return False if attempts > 1 else None

    if not hasattr(type(client._endpoint.http_session), "_get_request_timeout"):
        pytest.skip("older botocore takes False for a retry")
    client.batch_write_item(RequestItems=PUTS)
    client.meta.events.register_first("needs-retry.dynamodb", overrule)
    db.partial(processed=1, times=None)
    with pytest.raises(dynamo_retry.BatchIncomplete) as raised:
        client.batch_get_item(RequestItems={"orders": {"Keys": KEYS}})
    assert raised.value.partial["Responses"]["orders"] + raised.value.unprocessed["orders"]["Keys"] == KEYS


def test_a_handlers_own_exception_reaches_the_caller(client):
    client.meta.events.register("response-received", lambda **_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.put_item(TableName="orders", Item=KEY)


def test_other_handlers_hear_of_the_plugins_own_errors(db, client):
    heard = []
    client.meta.events.register("after-call-error", lambda exception, **_: heard.append(exception))
    db.fail("InternalServerError")
    with pytest.raises(dynamo_retry.OutcomeUnknown) as raised:
        client.execute_statement(Statement="INSERT INTO orders VALUE {'pk': 'a'}")
    assert heard == [raised.value]


def test_a_client_with_its_own_http_session_is_retried(db):
    client = db.client()
    client._endpoint.http_session = SimpleNamespace(send=client._endpoint.http_session.send)
    dynamo_retry.register(client)
    db.throttle(times=5)
    assert client.get_item(TableName="orders", Key=KEY)["ResponseMetadata"]["RetryAttempts"] == 5


def test_a_generator_is_accepted_where_validation_is_off(db):
    client = db.client(config=Config(parameter_validation=False))
    dynamo_retry.register(client)
    db.throttle(times=3)
    client.transact_write_items(TransactItems=({"Put": {"TableName": "orders", "Item": key}} for key in KEYS))
    assert len(db.items("orders")) == 3


def test_each_call_has_its_own_invocation_id_and_no_stale_attempt_limit(db, client):
    db.throttle(times=5)
    client.get_item(TableName="orders", Key=KEY)
    client.get_item(TableName="orders", Key=KEY)
    headers = [{name.lower(): value for name, value in request.headers.items()} for request in db.requests]
    ids = [each["amz-sdk-invocation-id"] for each in headers]
    assert (len(set(ids[:6])), len(set(ids)), len(ids[0])) == (1, 2, 36)
    assert not any("max=" in each["amz-sdk-request"] for each in headers)


@pytest.mark.parametrize(("attempts", "mode", "seconds"), [(4, "legacy", 0.3), (4, "standard", 0.15)])
def test_the_clients_own_limit_outlasts_the_outage_that_stock_would(db, attempts, mode, seconds):
    client = db.client(config=Config(retries={"total_max_attempts": attempts, "mode": mode}))
    dynamo_retry.register(client)
    client.list_tables()
    db.outage(seconds)
    assert client.get_item(TableName="orders", Key=KEY)["ResponseMetadata"]["RetryAttempts"] > 0


def test_the_clients_own_limit_gives_a_throttle_the_time_that_stock_would(db):
    client = db.client(config=Config(retries={"total_max_attempts": 6, "mode": "standard"}))
    dynamo_retry.register(client)
    db.throttle(times=None)
    with pytest.raises(ClientError):
        client.get_item(TableName="orders", Key=KEY)
    assert len(db.requests) == 6
    assert db.requests[-1].at - db.requests[0].at >= 1 + 2 + 4 + 8 + 16


@pytest.mark.usefixtures("standard_mode")
def test_no_wait_at_all_does_not_spin(db, client):
    db.fail(times=None)
    with pytest.raises(ClientError), dynamo_retry.override(max_delay=0):
        client.get_item(TableName="orders", Key=KEY)
    assert len(db.requests) < 200


class SoftTimeLimitError(Exception):
    """What a task queue's signal handler raises wherever the program happens to be."""


def interrupt(*_):
    raise SoftTimeLimitError


@pytest.mark.parametrize("where", ["sleep", "wait"])
@pytest.mark.parametrize("in_doubt", [False, True])
def test_an_exception_between_attempts_ends_the_call(db, monkeypatch, where, in_doubt):
    client = db.resource().meta.client
    dynamo_retry.register(client, wait=interrupt if where == "wait" else lambda _: 1)
    if where == "sleep":
        monkeypatch.setattr(clock, "sleep", interrupt)
    db.lose_reply() if in_doubt else db.throttle()
    with pytest.raises(OutcomeUnknown if in_doubt else SoftTimeLimitError):
        client.put_item(TableName="orders", Item={"pk": "a"}, ConditionExpression="attribute_not_exists(pk)")
    assert len(db.requests) == 1
