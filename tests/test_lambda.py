"""`@deadline` with Powertools idempotency. A record left in progress expires, and then the handler runs again."""

import pytest
from aws_lambda_powertools.utilities.idempotency import (
    DynamoDBPersistenceLayer,
    IdempotencyConfig,
    idempotent,
    idempotent_function,
)
from aws_lambda_powertools.utilities.idempotency.exceptions import IdempotencyPersistenceLayerError
from botocore.exceptions import ClientError

from dynamo_retry import DeadlineExceeded, OutcomeUnknown, clock, deadline, explain, is_retryable, override, register

EVENT = {"order": "a"}


class Context:
    def __init__(self, seconds):
        self.end = clock.now() + seconds

    def get_remaining_time_in_millis(self):
        return int((self.end - clock.now()) * 1000)


def deadline_inside(work, store):
    return idempotent(persistence_store=store)(deadline(reserve=10)(lambda event, context: work()))


def deadline_outside(work, store):
    return deadline(reserve=10)(idempotent(persistence_store=store)(lambda event, context: work()))


def function_in_handler(work, store):
    config = IdempotencyConfig()
    once = idempotent_function(
        lambda order: work(), data_keyword_argument="order", persistence_store=store, config=config
    )

    @deadline(reserve=10)
    def handler(event, context):
        config.register_lambda_context(context)
        return once(order=event)

    return handler


each_arrangement = pytest.mark.parametrize("arrange", [deadline_inside, deadline_outside, function_in_handler])


@pytest.fixture
def session(db):
    db.create_table("idempotency", key="id")
    session = db.session()
    with register(session):
        yield session


@pytest.fixture
def store(session):
    return DynamoDBPersistenceLayer(table_name="idempotency", boto3_session=session)


@pytest.fixture
def count(session):
    table = session.resource("dynamodb").Table("orders")

    def count():
        table.update_item(Key={"pk": "a"}, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1})

    return count


def statuses(db):
    return [record["status"] for record in db.items("idempotency")]


@each_arrangement
@pytest.mark.parametrize(("left", "outage"), [(-1, 0), (0.01, 0), (-1, 3), (1.5, 3)])
def test_the_record_is_saved_whatever_is_left_of_the_deadline(db, store, count, arrange, left, outage):
    def work():
        count()
        clock.sleep(20 - left)
        db.outage(outage)
        return {"done": True}

    handler = arrange(work, store)
    assert handler(EVENT, Context(30)) == {"done": True}
    assert statuses(db) == ["COMPLETED"]
    assert handler(EVENT, Context(30)) == {"done": True}
    assert db.items("orders") == [{"pk": "a", "n": 1}]


@each_arrangement
def test_the_record_is_deleted_when_the_deadline_fails_the_handler(db, store, count, arrange):
    def work():
        clock.sleep(21)
        db.throttle(table="idempotency", times=2)
        count()  # the same operation as Powertools' own, but not exempt

    with pytest.raises(DeadlineExceeded):
        arrange(work, store)(EVENT, Context(30))
    assert statuses(db) == db.items("orders") == []


@each_arrangement
def test_a_throttled_handler_has_time_to_report(db, store, count, arrange):
    db.throttle(table="orders", times=None)
    context = Context(15)
    with pytest.raises(ClientError, match="ProvisionedThroughputExceededException"):
        arrange(count, store)(EVENT, context)
    assert context.get_remaining_time_in_millis() > 8000
    assert statuses(db) == []


def test_no_record_is_opened_after_the_deadline(db, store, count):
    with pytest.raises(IdempotencyPersistenceLayerError) as caught:
        deadline_outside(count, store)(EVENT, Context(5))
    assert explain(caught.value).code == "DeadlineExceeded"
    assert db.requests == []


def test_a_lost_reply_to_the_closing_write_is_harmless(db, store, count):
    db.lose_reply(table="idempotency", operation="UpdateItem")
    deadline_inside(count, store)(EVENT, Context(30))
    assert statuses(db) == ["COMPLETED"]


def test_a_lost_reply_to_the_opening_write_is_not_taken_for_another_invocation(db, store, count):
    db.lose_reply(table="idempotency")
    with pytest.raises(IdempotencyPersistenceLayerError) as caught:
        deadline_inside(count, store)(EVENT, Context(30))
    assert explain(caught.value).outcome_unknown
    assert not is_retryable(caught.value)
    assert (statuses(db), db.items("orders")) == (["INPROGRESS"], [])


def test_an_unknown_outcome_that_escapes_the_handler_deletes_the_record(db, store, count):
    handler = deadline_inside(count, store)
    db.lose_reply(table="orders")
    with pytest.raises(OutcomeUnknown):
        handler(EVENT, Context(30))
    handler(EVENT, Context(30))
    assert db.items("orders") == [{"pk": "a", "n": 2}]  # the reason for the advice in docs/lambda.md


@pytest.mark.parametrize("table", ["idempotency", "orders"])
def test_under_transact_the_handler_runs_exactly_once(db, store, count, table):
    handler = deadline_inside(lambda: count() or {"done": True}, store)
    db.lose_reply(table=table)
    with override(unsafe_writes="transact"):
        assert handler(EVENT, Context(30)) == handler(EVENT, Context(30)) == {"done": True}
    assert db.items("orders") == [{"pk": "a", "n": 1}]
