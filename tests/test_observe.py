"""ENABLED=observe: stock boto3's behaviour, and a report of what the plugin would have changed."""

import json
import random
import time
from contextlib import suppress

import pytest
from botocore.exceptions import BotoCoreError, ClientError
from stacks import STACKS, connected

from dynamo_retry import deadline, override, register
from dynamo_retry.telemetry.records import Finding

KEY = {"pk": {"S": "a"}}
ADD = {"TableName": "orders", "Key": KEY, "UpdateExpression": "ADD n :one"}
ADD |= {"ExpressionAttributeValues": {":one": {"N": "1"}}}
PUT = {"TableName": "orders", "Item": KEY}
CREATE = PUT | {"ConditionExpression": "attribute_not_exists(pk)"}
BATCH = {"RequestItems": {"orders": [{"PutRequest": {"Item": {"pk": {"S": name}}}} for name in "abc"]}}
TRANSACTION = {"TransactItems": [{"Put": PUT}], "ClientRequestToken": "token"}

# name: (the fault, the call, its request, the findings)
CASES = {
    "healthy": (lambda db: None, "put_item", PUT, []),
    "counter resent": (lambda db: db.lose_reply(), "update_item", ADD, [Finding.DOUBLE_WRITE]),
    "counter resent, bad checksum": (lambda db: db.corrupt(), "update_item", ADD, [Finding.DOUBLE_WRITE]),
    "counter throttled once": (lambda db: db.throttle(), "update_item", ADD, []),
    "put resent": (lambda db: db.lose_reply(), "put_item", PUT, []),
    "transaction resent": (lambda db: db.lose_reply(), "transact_write_items", TRANSACTION, []),
    "own write": (lambda db: db.fail(applied=True), "put_item", CREATE, [Finding.FALSE_CONDITION]),
    "plain condition": (lambda db: db.fail("ConditionalCheckFailedException"), "put_item", CREATE, []),
    "partial batch": (lambda db: db.partial(1), "batch_write_item", BATCH, [Finding.UNFINISHED_BATCH]),
    "conflict": (
        lambda db: db.cancel("TransactionConflict"),
        "transact_write_items",
        TRANSACTION,
        [Finding.UNRETRIED_CONFLICT],
    ),
    "cancelled for good": (lambda db: db.cancel("ConditionalCheckFailed"), "transact_write_items", TRANSACTION, []),
    "throttled out": (lambda db: db.throttle(times=2), "put_item", PUT, [Finding.FAILED_ON_THROTTLE]),
}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    """Stock botocore sleeps in real time, for a random share of its delay."""
    monkeypatch.setattr(random, "random", lambda: 0.001)
    monkeypatch.setattr(time, "sleep", lambda _: None)


def what_happens(server, stack, case, enabled):
    fault, operation, request, _ = CASES[case]
    server.client().delete_item(TableName="orders", Key=KEY)
    server.requests.clear()
    fault(server)
    config = {"retries": {"mode": "legacy", "total_max_attempts": 2}}
    with connected(stack, server.endpoint_url, config=config, enabled=enabled, limits="orders:write=0.01") as client:
        try:
            with deadline(0), override(unsafe_writes="transact"):
                result = getattr(client, operation)(**request)
        except ClientError as error:
            result = error.response
        except BotoCoreError as error:
            result = {"Error": type(error), "ResponseMetadata": {}}
    result["ResponseMetadata"] = sorted(result["ResponseMetadata"])
    return (result, [(each.operation, each.body) for each in server.requests]), client.retries


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("case", CASES)
def test_calls_are_stocks_and_each_risk_is_counted(server, stack, case):
    stock, _ = what_happens(server, stack, case, False)
    observed, retries = what_happens(server, stack, case, " Observe ")
    assert observed == stock
    total = retries.stats().total
    assert [finding for finding in Finding if getattr(total, finding.value)] == CASES[case][3]
    assert (total.calls, total.attempts) == (1, len(stock[1]))


def test_the_report_says_where(db):
    client = db.client()
    retries = register(client, enabled="observe")
    client.update_item(**ADD)
    assert retries.report().endswith("Nothing needed the plugin.")
    db.lose_reply()
    client.update_item(**ADD)
    db.throttle()
    client.put_item(**PUT)
    lines = [" ".join(line.split()) for line in retries.report().splitlines()]
    assert lines[2:5] == [
        "Writes that may have been applied twice: 1",
        "table operation calls of",
        "orders UpdateItem 1 2",
    ]
    assert "orders was throttled: TableWriteProvisionedThroughputExceeded" in lines


@pytest.mark.parametrize(
    ("enabled", "namespace", "metric"), [("observe", "/Observed", "DoubleWrites"), (True, "", "Withheld")]
)
def test_a_canary_and_its_control_group_have_metrics_of_their_own(db, capsys, enabled, namespace, metric):
    client = db.client()
    register(client, enabled=enabled, metrics="emf")
    db.lose_reply()
    with suppress(ClientError):
        client.update_item(**ADD)
    line = json.loads(capsys.readouterr().out)
    assert (line["_aws"]["CloudWatchMetrics"][0]["Namespace"], line[metric]) == (f"DynamoRetry{namespace}", 1)


@pytest.mark.parametrize(("variable", "expected"), [("OFF", False), ("observe", "observe")])
def test_the_variable_beats_the_code(db, monkeypatch, variable, expected):
    monkeypatch.setenv("DYNAMO_RETRY_ENABLED", variable)
    client = db.client()
    assert register(client, enabled=True, tables={"orders": {"enabled": True}}).settings.enabled == expected
    db.partial(1)
    with override(enabled=True):
        assert client.batch_write_item(**BATCH)["UnprocessedItems"]


def test_the_variable_does_not_switch_on_what_the_code_has_off(db, monkeypatch):
    monkeypatch.setenv("DYNAMO_RETRY_ENABLED", "true")
    assert register(db.client(), enabled=False).settings.enabled is False
