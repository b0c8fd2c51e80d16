"""Writes whose outcome is unknown, under each UNSAFE_WRITES mode."""

import logging
import pickle
from decimal import Decimal

import pytest
from boto3.dynamodb.conditions import Attr
from boto3.dynamodb.types import Binary
from botocore.exceptions import ClientError, ConnectionClosedError

from dynamo_retry import OutcomeUnknown, clock, explain, is_retryable, override, register
from dynamo_retry.policy import writes

KEY = {"pk": "a"}
BEFORE = {"pk": "a", "n": 1, "version": 1, "log": ["x", "y"], "note": "secret"}
RETURN_ITEM = {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"}


def update(expression, **more):
    values = {name: value for name, value in {":one": 1, ":two": 2, ":z": ["z"]}.items() if name in expression}
    if ":one" in more.get("ConditionExpression", ""):
        values[":one"] = 1
    request = {"Key": KEY, "UpdateExpression": expression.replace("log", "#log"), **more}
    request |= {"ExpressionAttributeNames": {"#log": "log"}} if "log" in expression else {}
    return "update_item", request | ({"ExpressionAttributeValues": values} if values else {})


ADD = update("ADD n :one")
PUT = "put_item", {"Item": KEY | {"n": 2}}
CREATE = "put_item", {"Item": {"pk": "b"}, "ConditionExpression": "attribute_not_exists(pk)"}
VERSIONED = update("SET n = n + :one, version = :two", ConditionExpression="version = :one")
SET_IF_THERE = update("SET n = :two", ConditionExpression="attribute_exists(pk)")

REPEATABLE = {
    "put": PUT,
    "set": update("SET n = :two", ReturnValues="ALL_NEW"),
    "delete": ("delete_item", {"Key": KEY}),
}
GUARDED = {
    "create": CREATE,
    "versioned": VERSIONED,
    "delete-if-there": ("delete_item", {"Key": KEY, "ConditionExpression": "attribute_exists(pk)"}),
}
UNSAFE = {
    "add": ADD,
    "increment": update("SET n = n + :one"),
    "append": update("SET log = list_append(log, :z)"),
    "list-index": update("REMOVE log[0]"),
    "swap": update("SET n = note, note = n"),
    "range-guard": update("ADD n :two", ConditionExpression="n >= :one"),
}
UNTRANSACTABLE = {
    "old-values": ("put_item", PUT[1] | {"ReturnValues": "ALL_OLD"}),
    "new-values": update("ADD n :one", ReturnValues="UPDATED_NEW"),
    "legacy": ("update_item", {"Key": KEY, "AttributeUpdates": {"n": {"Action": "ADD", "Value": 1}}}),
}
AMBIGUOUS = {
    "500": lambda db, **when: db.fail(**when),
    "503": lambda db, **when: db.fail("ServiceUnavailable", **when),
    "reset": lambda db, **when: db.reset(**when),
    "timeout": lambda db, **when: db.hang(**when),
    "checksum": lambda db, **when: db.corrupt("checksum", **when),
    "cut-off": lambda db, **when: db.corrupt("cut-off", **when),
    "html": lambda db, **when: db.corrupt("html", **when),
}


def cases(name, *tables):
    merged = {key: value for table in tables for key, value in table.items()}
    return pytest.mark.parametrize(name, merged.values(), ids=merged)


@pytest.fixture
def table(db):
    table = db.resource().Table("orders")
    table.put_item(Item=BEFORE)
    db.requests.clear()
    with register(table):
        yield table


def send(table, write, **more):
    return getattr(table, write[0])(**write[1], **more)


def outcome(table, write, **more):
    """All that the caller can see, but for the transport's details."""
    try:
        reply, told = send(table, write, **more), None
    except ClientError as error:
        reply, told = error.response, (type(error), error.operation_name, str(error))
    return told, reply | {"ResponseMetadata": reply["ResponseMetadata"]["HTTPStatusCode"]}


def rehearse(db, table, write, **more):
    """What the write gives and stores when nothing goes wrong. Then puts everything back."""
    with override(enabled=False):
        expected = outcome(table, write, **more), db.items("orders")
        table.delete_item(Key={"pk": "b"})
        table.put_item(Item=BEFORE)
    db.requests.clear()
    return expected


def operations(db):
    return [request.operation for request in db.requests]


@cases("fault", AMBIGUOUS)
@pytest.mark.parametrize("applied", [False, True])
def test_no_ambiguous_fault_makes_a_counter_count_twice(db, table, fault, applied):
    fault(db, applied=applied)
    with pytest.raises(OutcomeUnknown):
        send(table, ADD)
    assert (len(db.requests), db.items("orders")[0]["n"]) == (1, 1 + applied)

    fault(db, applied=applied)
    with override(unsafe_writes="transact"):
        send(table, ADD)
    assert db.items("orders")[0]["n"] == 2 + applied
    assert db.requests[1].body == db.requests[2].body


@cases("write", REPEATABLE, {"conditional": SET_IF_THERE})
def test_a_repeatable_write_is_resent(db, table, write):
    expected = rehearse(db, table, write)
    db.lose_reply()
    assert (outcome(table, write), db.items("orders")) == expected
    assert len(db.requests) == 2


@cases("write", GUARDED)
def test_a_guarded_write_is_resent_and_never_fails_against_itself(db, table, write):
    _, stored = expected = rehearse(db, table, write)
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        send(table, write)
    assert (len(db.requests), db.items("orders")) == (2, stored)

    rehearse(db, table, PUT)
    db.reset(applied=False)
    assert (outcome(table, write), db.items("orders")) == expected


@cases("write", UNSAFE, UNTRANSACTABLE)
def test_an_unsafe_write_is_not_resent(db, table, write):
    _, stored = rehearse(db, table, write)
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        send(table, write)
    assert (len(db.requests), db.items("orders")) == (1, stored)


@pytest.mark.parametrize("mode", ["raise", "strict", "transact"])
def test_partiql_writes_are_not_resent_but_reads_are(db, table, mode):
    db.lose_reply(times=2)
    with override(unsafe_writes=mode):
        with pytest.raises(OutcomeUnknown):
            table.meta.client.execute_statement(Statement="UPDATE orders SET n = n + 1 WHERE pk = 'a'")
        assert table.meta.client.execute_statement(Statement="SELECT n FROM orders")["Items"] == [{"n": 2}]


@pytest.mark.parametrize("mode", ["raise", "strict", "transact", "resend"])
def test_any_write_is_resent_after_a_refusal(db, table, mode):
    db.refuse()
    db.throttle()
    db.fail("TransactionConflictException")
    db.fail("ReplicatedWriteConflictException")
    with override(unsafe_writes=mode):
        send(table, ADD)
    assert (len(db.requests), db.items("orders")[0]["n"]) == (5, 2)


@pytest.mark.parametrize("later", ["ThrottlingException", "TransactionConflictException", "AccessDeniedException"])
@pytest.mark.parametrize(
    ("write", "mode", "raised"),
    [
        (PUT, "raise", "InternalServerError"),
        (SET_IF_THERE, "raise", "OutcomeUnknown"),
        (VERSIONED, "raise", "OutcomeUnknown"),
        (ADD, "transact", "OutcomeUnknown"),
    ],
)
def test_a_later_refusal_never_hides_an_ambiguous_attempt(db, table, write, mode, raised, later):
    db.fail(applied=True)
    db.fail(later, times=None)
    with override(unsafe_writes=mode, max_attempts=4), pytest.raises(ClientError) as caught:
        send(table, write)
    assert caught.value.response["Error"]["Code"] == type(caught.value).__name__ == raised
    assert explain(caught.value).outcome_unknown
    assert is_retryable(caught.value) == (write is PUT and later != "AccessDeniedException")


def test_a_repeatable_write_that_gives_up_raises_the_connection_error(db, table):
    db.lose_reply()
    db.throttle(times=None)
    with pytest.raises(ConnectionClosedError) as caught:
        send(table, PUT)
    assert explain(caught.value).outcome_unknown


def test_a_table_that_was_just_created_does_not_already_exist(db, table):
    db.lose_reply()
    with pytest.raises(OutcomeUnknown, match="Describe the resource"):
        table.meta.client.create_table(
            TableName="new",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
    assert [request.outcome for request in db.requests] == ["reset", "ResourceInUseException"]


def test_outcome_unknown_escapes_existing_loops_and_says_what_to_do(db, table):
    errors = table.meta.client.exceptions
    db.fail(applied=True)
    with pytest.raises(OutcomeUnknown, match=r"Read the item.*transact") as caught:
        send(table, VERSIONED)
    error = caught.value
    assert isinstance(error, ClientError)
    assert not isinstance(error, (errors.InternalServerError, errors.ConditionalCheckFailedException))
    assert (error.response["Error"]["Code"], error.operation_name) == ("OutcomeUnknown", "UpdateItem")
    assert error.item == BEFORE | {"n": 2, "version": 2}  # the resend asked for it
    assert error.response["ResponseMetadata"]["HTTPStatusCode"] < 500
    assert isinstance(error.__cause__, errors.InternalServerError)
    assert not is_retryable(error)


@pytest.mark.parametrize("layer", ["resource", "client"])
def test_the_stored_item_comes_in_the_callers_types_and_proves_nothing(db, layer):
    if layer == "resource":
        client, item = db.resource().meta.client, {"pk": "secret", "n": Decimal("1.5"), "b": Binary(b"\xff")}
    else:
        client, item = db.client(), {"pk": {"S": "secret"}, "n": {"N": "1.5"}, "b": {"B": b"\xff"}}
    db.lose_reply()
    with register(client), pytest.raises(OutcomeUnknown) as caught:
        client.put_item(TableName="orders", Item=item, ConditionExpression="attribute_not_exists(pk)", **RETURN_ITEM)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert caught.value.item == copy.item == item
    assert str(copy) == str(caught.value)
    assert "secret" not in f"{copy} {copy!r} {copy.response}"


def test_a_condition_that_fails_without_doubt_is_raised_as_it_is(db, table):
    send(table, CREATE)
    db.throttle()
    with pytest.raises(table.meta.client.exceptions.ConditionalCheckFailedException) as caught:
        send(table, CREATE)
    assert not explain(caught.value).outcome_unknown


@cases("write", REPEATABLE, GUARDED, {"add": ADD})
def test_strict_resends_nothing_without_a_token(db, table, write):
    db.reset()
    with override(unsafe_writes="strict"), pytest.raises(OutcomeUnknown) as caught:
        send(table, write)
    assert len(db.requests) == 1
    assert not is_retryable(caught.value)


@cases("write", {"add": ADD, "create": CREATE})
def test_resend_is_stock_behaviour(db, table, write):
    seen = []
    for settings in ({"enabled": False}, {"unsafe_writes": "resend"}):
        rehearse(db, table, PUT)
        db.lose_reply()
        with override(**settings):
            seen.append((outcome(table, write), db.items("orders")))
    assert seen[0] == seen[1]
    assert len(db.requests) == 2


@cases("write", GUARDED, UNSAFE, {"conditional": SET_IF_THERE, "no-values": update("ADD n :one", ReturnValues="NONE")})
def test_transact_applies_once_and_replies_as_the_plain_write(db, table, write):
    expected = rehearse(db, table, write)
    db.lose_reply(times=2)
    with override(unsafe_writes="transact"):
        assert (outcome(table, write), db.items("orders")) == expected
    assert operations(db) == ["TransactWriteItems"] * 3


@cases(
    "write",
    {
        "put": ("put_item", {"Item": KEY, "ConditionExpression": Attr("pk").not_exists()}),
        "put-item": ("put_item", {"Item": KEY, "ConditionExpression": Attr("pk").not_exists(), **RETURN_ITEM}),
        "update-item": update("ADD n :one", ConditionExpression="n > :one", **RETURN_ITEM),
        "absent": ("delete_item", {"Key": {"pk": "b"}, "ConditionExpression": Attr("pk").exists(), **RETURN_ITEM}),
        "bad-key": ("update_item", ADD[1] | {"Key": {"other": "a"}}),
        "no-table": ("update_item", ADD[1] | {"TableName": "missing"}),
    },
)
@pytest.mark.parametrize("lost", [False, True])
def test_transact_fails_as_the_plain_write(db, table, write, lost):
    expected = rehearse(db, table, write)
    assert expected[0][0] is not None
    db.reset(times=int(lost and "ConditionExpression" in write[1]))  # a cancellation settles the doubt
    with override(unsafe_writes="transact"):
        assert (outcome(table, write), db.items("orders")) == expected
    assert set(operations(db)) == {"TransactWriteItems"}


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("ThrottlingError", "ThrottlingException"),
        ("ProvisionedThroughputExceeded", "ProvisionedThroughputExceededException"),
        ("TransactionConflict", "TransactionConflictException"),
        ("ItemCollectionSizeLimitExceeded", "ItemCollectionSizeLimitExceededException"),
        ("ValidationError", "ValidationException"),
    ],
)
def test_transact_maps_each_cancellation_to_the_plain_error(db, table, reason, code):
    db.cancel(reason, times=None)
    db.fail(code, message=reason, times=None)
    with override(max_attempts=3, pacing=False):
        plain = outcome(table, ADD)
        with override(unsafe_writes="transact"):
            assert outcome(table, ADD) == plain
    assert operations(db).count("UpdateItem") == operations(db).count("TransactWriteItems")


@pytest.mark.parametrize("detail", ["TOTAL", "INDEXES"])
def test_transact_reports_twice_the_units_in_the_plain_shape(db, table, detail):
    plain = send(table, ADD, ReturnConsumedCapacity=detail)["ConsumedCapacity"]
    with override(unsafe_writes="transact"):
        doubled = send(table, ADD, ReturnConsumedCapacity=detail)["ConsumedCapacity"]
    assert str(doubled) == str(plain).replace("1.0", "2.0") != str(plain)


def test_transact_maps_collection_metrics_back(db, table):
    metrics = b'{"ItemCollectionKey": {"pk": {"S": "a"}}, "SizeEstimateRangeGB": [0, 1]}'
    db.reply(200, b'{"ItemCollectionMetrics": %s}' % metrics)
    db.reply(200, b'{"ItemCollectionMetrics": {"orders": [%s]}}' % metrics)
    plain = outcome(table, ADD, ReturnItemCollectionMetrics="SIZE")
    with override(unsafe_writes="transact"):
        assert outcome(table, ADD, ReturnItemCollectionMetrics="SIZE") == plain
    assert db.requests[1].body["ReturnItemCollectionMetrics"] == "SIZE"


def test_transact_leaves_repeatable_writes_alone_and_gives_each_call_its_own_token(db, table):
    with override(unsafe_writes="transact"):
        for write in (PUT, ADD, ADD):
            send(table, write)
    assert operations(db) == ["PutItem", "TransactWriteItems", "TransactWriteItems"]
    assert db.items("orders")[0]["n"] == 4


def test_what_a_transaction_cannot_express_is_treated_as_under_raise_with_one_warning(db, table, caplog):
    db.lose_reply(times=None)
    with override(unsafe_writes="transact"), caplog.at_level(logging.WARNING, "dynamo_retry"):
        for write in UNTRANSACTABLE.values():
            with pytest.raises(OutcomeUnknown):
                send(table, write)
            clock.sleep(3600)
    assert operations(db) == ["PutItem", "UpdateItem", "UpdateItem"]
    assert caplog.text.count("cannot be sent as a transaction") == 1


def test_the_analysis_runs_only_after_an_ambiguous_attempt(db, table, monkeypatch):
    analysed, analyse = [], writes._analyse
    monkeypatch.setattr(writes, "_analyse", lambda *args: analysed.append(args[0].name) or analyse(*args))
    db.throttle()
    send(table, ADD)
    db.reset(times=2)
    send(table, PUT)
    assert analysed == ["PutItem"]


@pytest.mark.parametrize(
    ("settings", "more", "advised"),
    [
        ({}, {}, {"transact"}),
        ({}, {"ReturnValues": "ALL_NEW"}, set()),
        ({"unsafe_writes": "transact", "max_attempts": 1}, {}, set()),
        ({}, {"ConditionExpression": "attribute_not_exists(n)"}, {"transact", "WRITE_ID"}),
    ],
)
def test_only_advice_that_would_help_is_given(db, settings, more, advised):
    table = db.resource().Table("orders")
    register(table, **settings)
    db.lose_reply()
    with pytest.raises(OutcomeUnknown) as caught:
        table.update_item(Key={"pk": "a"}, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1}, **more)
    for text in str(caught.value), explain(caught.value).advice:
        assert {word for word in ("transact", "WRITE_ID") if word in text} == advised
