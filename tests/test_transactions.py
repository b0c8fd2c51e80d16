"""Cancellations, conflicts and tokens, for TransactWriteItems, TransactGetItems and ExecuteTransaction."""

import pytest
from botocore.exceptions import ClientError

from dynamo_retry import OutcomeUnknown, clock, explain, is_retryable, override, register

IN_PROGRESS = "TransactionInProgressException"
ADD = {"TableName": "orders", "UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": 1}}


def write_items(client, **more):
    return client.transact_write_items(TransactItems=[{"Update": ADD | {"Key": {"pk": pk}}} for pk in "ab"], **more)


def write_statements(client, **more):
    statements = [{"Statement": f"UPDATE orders SET n = n + 1 WHERE pk = '{pk}'"} for pk in "ab"]
    return client.execute_transaction(TransactStatements=statements, **more)


def get_items(client):
    return client.transact_get_items(TransactItems=[{"Get": {"TableName": "orders", "Key": {"pk": pk}}} for pk in "ab"])


def get_statements(client):
    statements = [{"Statement": f"SELECT * FROM orders WHERE pk = '{pk}'"} for pk in "ab"]
    return client.execute_transaction(TransactStatements=statements)


WRITES, READS = [write_items, write_statements], [get_items, get_statements]
each_write = pytest.mark.parametrize("transact", WRITES)


@pytest.fixture
def client(db):
    client = db.resource().meta.client
    for pk in "ab":
        client.put_item(TableName="orders", Item={"pk": pk, "n": 0})
    db.requests.clear()
    with register(client):
        yield client


def counters(db):
    return [item["n"] for item in db.items("orders")]


def one_body(db):
    return all(request.body == db.requests[0].body for request in db.requests)


@pytest.mark.parametrize("transact", WRITES + READS)
def test_throttles_and_conflicts_are_retried_with_one_token_and_body(db, client, transact):
    db.cancel("None", "TransactionConflict")
    db.cancel("ThrottlingError", "None")
    db.cancel("ProvisionedThroughputExceeded", "TransactionConflict")
    db.throttle()
    db.fail("TransactionConflictException")
    reply = transact(client)
    assert explain(reply).attempts == len(db.requests) == 6
    if transact is not get_items:  # it has no token, so a pacer may ask what it cost
        assert db.requests[0].body["ClientRequestToken"]
        assert one_body(db)
    assert "ConsumedCapacity" not in reply
    if transact in WRITES:
        assert counters(db) == [1, 1]
    else:
        assert [each["Item"] for each in reply["Responses"]] == db.items("orders")


@pytest.mark.parametrize(
    "reasons",
    [
        ("ConditionalCheckFailed", "None"),
        ("TransactionConflict", "ConditionalCheckFailed"),
        ("ThrottlingError", "ValidationError"),
        ("ItemCollectionSizeLimitExceeded", "None"),
        ("DuplicateItem", "TransactionConflict"),
        ("InternalServerError", "None"),
        ("SomethingNew", "ThrottlingError"),
        ("None", "None"),
    ],
    ids="+".join,
)
def test_any_other_reason_ends_the_call(db, client, reasons):
    db.cancel(*reasons, times=None)
    for transact in WRITES + READS:
        with pytest.raises(client.exceptions.TransactionCanceledException) as caught:
            transact(client)
        assert tuple(reason["Code"] for reason in caught.value.response["CancellationReasons"]) == reasons
        assert not is_retryable(caught.value)
    assert len(db.requests) == 4


def test_a_cancellation_without_reasons_is_not_retried(db, client):
    db.fail("TransactionCanceledException")
    with pytest.raises(client.exceptions.TransactionCanceledException):
        write_items(client)
    assert len(db.requests) == 1


@pytest.mark.parametrize(("reason", "kind"), [("TransactionConflict", "conflict"), ("ThrottlingError", "throttle")])
@pytest.mark.usefixtures("standard_mode")
def test_at_the_deadline_the_caller_gets_the_cancellation(db, client, reason, kind):
    db.cancel("None", reason, times=None)
    start = clock.now()
    with pytest.raises(client.exceptions.TransactionCanceledException) as caught:
        write_items(client)
    assert 5 < db.requests[-1].at - start < 10
    assert caught.value.response["CancellationReasons"][1]["Code"] == reason
    diagnosis = explain(caught.value)
    assert (diagnosis.kind, diagnosis.retryable, diagnosis.outcome_unknown) == (kind, True, False)


def test_transactions_all_get_through_a_small_table(db, client):
    db.capacity("orders", write=8)
    for _ in range(10):
        write_items(client)
    assert counters(db) == [10, 10]
    assert db.counts.refused


@each_write
@pytest.mark.parametrize("mode", ["raise", "strict", "transact", "resend"])
def test_a_token_makes_every_mode_resend_and_apply_once(db, client, transact, mode):
    db.lose_reply()
    db.fail(IN_PROGRESS)
    db.throttle()
    db.fail(applied=True)
    with override(unsafe_writes=mode):
        reply = transact(client, ClientRequestToken="mine")
    assert counters(db) == [1, 1]
    assert [request.body["ClientRequestToken"] for request in db.requests] == ["mine"] * 5
    assert one_body(db)
    assert not explain(reply).outcome_unknown


@pytest.mark.parametrize("transact", READS)
def test_a_read_is_never_in_doubt(db, client, transact):
    db.fail(times=None)
    with (
        override(unsafe_writes="strict", max_attempts=3),
        pytest.raises(client.exceptions.InternalServerError) as caught,
    ):
        transact(client)
    assert (len(db.requests), explain(caught.value).outcome_unknown) == (3, False)


@each_write
@pytest.mark.parametrize("attempts", [2, 4, "unlimited"])
def test_a_transaction_in_progress_is_retried_for_five_seconds_and_then_unknown(db, client, transact, attempts):
    db.fail(IN_PROGRESS, times=None)
    with override(max_attempts=attempts), pytest.raises(OutcomeUnknown) as caught:
        transact(client)
    assert db.requests[-1].at - db.requests[0].at >= 5
    assert isinstance(caught.value.__cause__, client.exceptions.TransactionInProgressException)


@each_write
@pytest.mark.parametrize(
    ("first", "reason"),
    [("fail", "ConditionalCheckFailed"), ("fail", "TransactionConflict"), ("reset", "ConditionalCheckFailed")],
)
def test_a_later_cancellation_proves_that_an_attempt_which_has_ended_did_not_commit(
    db, client, transact, first, reason
):
    getattr(db, first)()
    db.cancel(reason, times=None)
    with override(max_attempts=3), pytest.raises(client.exceptions.TransactionCanceledException) as caught:
        transact(client)
    assert not explain(caught.value).outcome_unknown


@each_write
@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ("hang", "ConditionalCheckFailed"),
        ("reset", "TransactionConflict"),
        ("fail", "ThrottlingError"),
    ],
)
def test_any_other_cancellation_proves_nothing(db, client, transact, first, reason):
    getattr(db, first)()
    db.cancel(reason, times=None)
    with override(max_attempts=3), pytest.raises(OutcomeUnknown):
        transact(client)


@each_write
def test_a_later_throttle_proves_nothing_and_the_callers_token_can_finish_the_job(db, client, transact):
    db.cancel("TransactionConflict")
    db.lose_reply()
    db.throttle(times=None)
    with pytest.raises(OutcomeUnknown) as caught:
        transact(client, ClientRequestToken="mine")
    assert not is_retryable(caught.value)
    db.heal()
    clock.sleep(60)
    transact(client, ClientRequestToken="mine")
    assert counters(db) == [1, 1]


def test_a_token_is_used_for_nine_minutes_at_most(db, client):
    db.lose_reply()
    db.fail("ThrottlingException", times=None)
    with override(deadline="unlimited", wait=lambda _: 50), pytest.raises(OutcomeUnknown) as caught:
        write_items(client)
    assert 8 * 60 < db.requests[-1].at - db.requests[0].at <= 9 * 60
    assert caught.value.response["ResponseMetadata"]["DynamoRetry"]["Stopped"] == "token_expiry"


def test_a_token_that_never_committed_does_not_run_out(db, client):
    db.fail()
    db.cancel("TransactionConflict", times=15)
    with override(deadline="unlimited", wait=lambda _: 50):
        write_items(client)
    assert counters(db) == [1, 1]


def test_a_reused_token_with_another_request_is_the_callers_mistake(db, client):
    write_items(client, ClientRequestToken="mine")
    with pytest.raises(ClientError, match="IdempotentParameterMismatchException"):
        write_items(client, ClientRequestToken="mine", ReturnConsumedCapacity="TOTAL")
    assert len(db.requests) == 2


def test_a_process_that_was_frozen_past_its_token_does_not_resend(db, client, monkeypatch):
    sleep = clock.sleep
    monkeypatch.setattr(clock, "sleep", lambda seconds: sleep(seconds + 660))
    db.lose_reply()
    db.fail()
    with pytest.raises(OutcomeUnknown) as caught:
        write_items(client)
    assert caught.value.response["ResponseMetadata"]["DynamoRetry"]["Stopped"] == "token_expiry"
    assert counters(db) == [1, 1]
