"""`register()` with no target, under libraries that make their own clients."""

import boto3
import pytest
from aws_lambda_powertools.utilities.idempotency import DynamoDBPersistenceLayer, idempotent_function
from aws_lambda_powertools.utilities.parameters import DynamoDBProvider
from moto import mock_aws
from pynamodb.attributes import NumberAttribute, UnicodeAttribute, VersionAttribute
from pynamodb.connection import Connection
from pynamodb.exceptions import GetError, PutError, TransactWriteError, UpdateError
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

from dynamo_retry import BatchIncomplete, clock, deadline, explain, is_retryable, override, register

pytestmark = pytest.mark.filterwarnings("ignore:Couldn't determine the remaining time")


@pytest.fixture
def db(db, monkeypatch):
    for name, value in db.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", db.session())
    return db


@pytest.fixture
def retries(db):
    with register() as registration:
        yield registration


def model(**attributes):
    """A new class each time, since a model keeps its client."""
    meta = type("Meta", (), {"table_name": "orders", "region": "us-east-1"})
    fields = {"Meta": meta, "pk": UnicodeAttribute(hash_key=True), "n": NumberAttribute(default=0)}
    return type("Order", (Model,), fields | attributes)


def use_pynamodb():
    model()("a").save()


def use_wrangler():
    pytest.importorskip("awswrangler").dynamodb.put_items([{"pk": "a"}], "orders")


def use_idempotency():
    store = DynamoDBPersistenceLayer(table_name="orders", key_attr="pk")
    idempotent_function(lambda order: {}, data_keyword_argument="order", persistence_store=store)(order={"id": 1})


def use_parameters():
    boto3.client("dynamodb").put_item(TableName="orders", Item={"pk": {"S": "a"}, "value": {"S": "on"}})
    assert DynamoDBProvider("orders", key_attr="pk").get("a") == "on"


each_library = pytest.mark.parametrize(
    ("use", "operation"),
    [
        (use_pynamodb, "PutItem"),
        (use_wrangler, "BatchWriteItem"),
        (use_idempotency, "UpdateItem"),
        (use_parameters, "GetItem"),
    ],
)


@each_library
def test_a_library_is_reached(db, retries, use, operation):
    db.throttle(operation=operation, times=2)
    use()
    assert retries.stats().operations[operation].throttles == 2
    assert len(db.items("orders")) == 1


@each_library
@pytest.mark.parametrize("registered_first", [True, False])
def test_a_library_is_reached_inside_mock_aws(use, operation, registered_first):
    early = register() if registered_first else None
    with mock_aws(), early or register() as retries:
        boto3.client("dynamodb").create_table(
            TableName="orders",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        use()
    assert retries.stats().operations[operation].calls == 1


def test_a_model_that_was_already_in_use_is_reached_and_released(db):
    order = model()("a")
    order.save()
    with register() as retries:
        order.save()
    order.save()
    assert retries.stats().total.calls == 1


def test_a_throttle_is_explained_through_the_wrappers(db, retries):
    db.throttle(times=None)
    start = clock.now()
    with pytest.raises(GetError, match="TableReadProvisionedThroughputExceeded") as caught:
        model().get("a")
    diagnosis = explain(caught.value)
    assert caught.value.cause_response_code == "ProvisionedThroughputExceededException"
    assert (diagnosis.kind, diagnosis.attempts, diagnosis.reasons[0].table) == ("throttle", 4, "orders")
    assert is_retryable(caught.value)
    assert clock.now() - start >= 7  # the most that stock botocore waits under PynamoDB's 4 attempts


def test_max_attempts_lifts_pynamodbs_limit(db, retries):
    db.fail(times=6)
    with override(max_attempts="unlimited"):
        use_pynamodb()
    assert len(db.requests) == 7


def test_a_missed_deadline_is_explained_through_the_wrappers(db, retries):
    with pytest.raises(GetError) as caught, deadline(0):
        model().get("a")
    assert (explain(caught.value).code, explain(caught.value).attempts) == ("DeadlineExceeded", 0)


def test_a_versioned_save_is_resent_if_it_did_not_land(db, retries):
    order = model(version=VersionAttribute())("a")
    for version in (1, 2):
        db.reset()
        order.save()
        assert order.version == db.items("orders")[0]["version"] == version


@pytest.mark.parametrize("change", [lambda order: order.save(), lambda order: order.update([type(order).n.add(1)])])
def test_a_versioned_write_does_not_conflict_with_itself(db, retries, change):
    order = model(version=VersionAttribute())("a")
    order.save()
    db.lose_reply()
    with pytest.raises((PutError, UpdateError)) as caught:
        change(order)
    assert caught.value.cause_response_code == "OutcomeUnknown"  # "refresh and try again" would apply it twice
    assert explain(caught.value).outcome_unknown
    assert not is_retryable(caught.value)
    assert db.items("orders")[0]["version"] == 2


@pytest.mark.parametrize("mode", ["raise", "transact"])
def test_a_real_version_conflict_is_still_one(db, retries, mode):
    versioned = model(version=VersionAttribute())
    versioned("a").save()
    with pytest.raises(PutError) as caught, override(unsafe_writes=mode):
        versioned("a").save()
    assert caught.value.cause_response_code == "ConditionalCheckFailedException"
    assert not is_retryable(caught.value)


def test_under_transact_a_versioned_save_survives_a_lost_reply(db, retries):
    order = model(version=VersionAttribute())("a")
    db.lose_reply()
    with override(unsafe_writes="transact"):
        order.save()
    assert order.version == db.items("orders")[0]["version"] == 1


@pytest.mark.parametrize("mode", ["raise", "transact"])  # `update` asks for values that a transaction cannot return
def test_a_counter_counts_once(db, retries, mode):
    order = model()("a")
    db.throttle(times=2)
    db.lose_reply()
    with pytest.raises(UpdateError) as caught, override(unsafe_writes=mode):
        order.update([type(order).n.add(1)])
    assert explain(caught.value).outcome_unknown
    assert not is_retryable(caught.value)
    assert db.items("orders") == [{"pk": "a", "n": 1}]


def test_batches_finish_where_pynamodb_alone_gives_up(db, retries):
    orders, keys = model(), [f"{n:02}" for n in range(25)]
    db.partial(3, times=8)
    with orders.batch_write() as batch:
        for key in keys:
            batch.save(orders(key))
    db.partial(3, times=8)
    assert sorted(order.pk for order in orders.batch_get(keys)) == keys
    assert retries.stats().total.calls == 2


@pytest.mark.parametrize("mode", [True, "best_effort"])
def test_a_batch_that_stops_is_loud_and_its_remainder_can_be_found(db, retries, mode):
    orders = model()
    batch = orders.batch_write()
    for key in "abc":
        batch.save(orders(key))
    db.partial(1)
    db.throttle(times=None)
    with pytest.raises(PutError) as caught, override(complete_batches=mode):
        batch.commit()
    assert is_retryable(caught.value)
    assert batch.failed_operations == []  # PynamoDB fills it only when its own loop gives up
    if mode is True:
        incomplete = caught.value.cause.__cause__
        assert isinstance(incomplete, BatchIncomplete)
        assert [each["PutRequest"]["Item"]["pk"]["S"] for each in incomplete.unprocessed["orders"]] == ["b", "c"]


def transact(order):
    with TransactWrite(connection=Connection()) as transaction:
        transaction.update(order, [type(order).n.add(1)])


def test_a_transaction_commits_once(db, retries):
    order = model(version=VersionAttribute())("a")
    db.cancel("TransactionConflict")
    db.cancel("ThrottlingError")
    db.lose_reply()
    transact(order)
    assert (order.version, db.items("orders")) == (1, [{"pk": "a", "n": 1, "version": 1}])


def test_a_cancelled_transaction_keeps_its_reasons(db, retries):
    db.cancel("TransactionConflict")
    db.cancel("ConditionalCheckFailed")
    with pytest.raises(TransactWriteError) as caught:
        transact(model()("a"))
    assert [reason.code for reason in caught.value.cancellation_reasons] == ["ConditionalCheckFailed"]
    assert not is_retryable(caught.value)


def test_a_transaction_in_doubt_is_not_reported_as_cancelled(db, retries):
    db.lose_reply()
    db.throttle(times=None)
    with pytest.raises(TransactWriteError) as caught:
        transact(model()("a"))
    assert (caught.value.cause_response_code, caught.value.cancellation_reasons) == ("OutcomeUnknown", [])
    assert not is_retryable(caught.value)


def test_wrangler_loads_and_reads_a_small_table(db, retries):
    dynamodb, keys = pytest.importorskip("awswrangler").dynamodb, [f"{n:02}" for n in range(60)]
    db.capacity("orders", read=5, write=5)
    # One thread: a skipped wait moves the clock for all, so another could take each refill that this one waited for.
    dynamodb.put_items([{"pk": key} for key in keys], "orders", use_threads=False)
    assert sorted(dynamodb.read_items("orders", partition_values=keys, use_threads=False)["pk"]) == keys
    assert retries.stats().total.throttles


def test_a_write_id_settles_pynamodbs_saves_and_versioned_updates(db):
    order = model(version=VersionAttribute(), wid=UnicodeAttribute())
    db.lose_reply(chance=0.2)
    with register(write_id="wid", max_attempts="unlimited"):
        for name in map(str, range(25)):
            each = order(name, wid=f"{name} created")
            each.save()
            each.update([order.n.add(1), order.wid.set(f"{name} updated")])
            each.wid = f"{name} saved"
            each.save()
            assert (each.n, each.version) == (1, 3)
    assert {(item["n"], item["version"]) for item in db.items("orders")} == {(1, 3)}


def test_pynamodb_shows_the_request_id_of_an_unknown_outcome(db, retries):
    order = model()
    db.fail(applied=True, operation="UpdateItem")
    with pytest.raises(UpdateError, match=r"on request \(\w+\)"):
        order("a").update([order.n.add(1)])
