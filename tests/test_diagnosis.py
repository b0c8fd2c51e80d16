"""`explain()`, `is_retryable()`, and errors that cross a process boundary."""

import dataclasses
import pickle

import pytest
import tenacity
from botocore.config import Config
from botocore.exceptions import ClientError, ParamValidationError, ReadTimeoutError

from dynamo_retry import (
    BatchIncomplete,
    DeadlineExceeded,
    OutcomeUnknown,
    SettingsError,
    deadline,
    explain,
    is_retryable,
    register,
)

KEY = {"TableName": "orders", "Key": {"pk": {"S": "secret"}}}
ADD = KEY | {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
DELETES = [{"DeleteRequest": {"Key": {"pk": {"S": f"secret{n}"}}}} for n in range(3)]
REQUESTS = {
    "get_item": KEY,
    "delete_item": KEY,
    "update_item": ADD,
    "transact_write_items": {"TransactItems": [{"Update": ADD}]},
    "batch_write_item": {"RequestItems": {"orders": DELETES}},
}
ONE_ATTEMPT = Config(retries={"total_max_attempts": 1})


@pytest.fixture
def client(db):
    client = db.client()
    register(client, max_attempts=2, pacing=False)
    return client


def raised(client, operation, **more):
    try:
        getattr(client, operation)(**REQUESTS[operation] | more)
    except Exception as error:
        return error
    pytest.fail(f"{operation} succeeded")


def test_a_throttle_reads_well(db, client):
    db.throttle("TableReadAccountLimitExceeded", times=2)
    error = raised(client, "get_item")
    diagnosis, request_id = explain(error), error.response["ResponseMetadata"]["RequestId"]
    assert str(diagnosis).splitlines() == [
        f"RequestLimitExceeded (throttle) after 2 attempts, request {request_id}.",
        "TableReadAccountLimitExceeded on arn:aws:dynamodb:us-east-1:123456789012:table/orders "
        "(CloudWatch: ReadAccountLimitThrottleEvents)",
        "Ask Service Quotas for more table-level read throughput (quota L-CF0CBE56).",
    ]
    assert explain(error.response) == diagnosis
    with pytest.raises(dataclasses.FrozenInstanceError):
        diagnosis.retryable = False


def test_a_success(db, client):
    response = client.get_item(**KEY)
    assert str(explain(response)) == f"Succeeded after 1 attempt, request {response['ResponseMetadata']['RequestId']}."
    db.reset()
    diagnosis = explain(client.delete_item(**KEY))
    assert (diagnosis.code, diagnosis.kind, diagnosis.attempts) == (None, "transient", 2)
    assert (diagnosis.retryable, diagnosis.outcome_unknown) == (False, False)


@pytest.mark.parametrize("registered", [True, False], ids=["registered", "stock"])
def test_a_call_is_retryable_only_if_it_may_succeed_and_cannot_count_twice(db, registered):
    client = db.client(config=ONE_ATTEMPT)
    ambiguous = [db.fail, db.reset, db.hang]
    for faults, operation, retryable, unknown in [
        ([db.throttle, db.refuse], "update_item", True, False),
        (ambiguous, "get_item", True, False),
        (ambiguous, "delete_item", True, True),
        (ambiguous, "update_item", False, True),
        (ambiguous, "transact_write_items", False, True),  # another call would carry another token
        ([lambda: db.fail("Unheard", 501)], "delete_item", True, True),
        ([lambda: db.fail("ValidationException")], "update_item", False, False),
        ([lambda: db.cancel("TransactionConflict")], "transact_write_items", True, False),
        ([lambda: db.cancel("ConditionalCheckFailed")], "transact_write_items", False, False),
    ]:
        for fault in faults:
            register(client, enabled=registered)
            fault()
            error = raised(client, operation)
            assert (is_retryable(error), explain(error).outcome_unknown) == (retryable, unknown), (operation, error)
            assert ("may or may not" in explain(error).advice) == unknown


def test_a_stock_clients_throttle_has_its_reasons(db):
    client = db.client(config=ONE_ATTEMPT)
    if "ThrottlingReason" not in client.meta.service_model.shape_names:
        pytest.skip("this botocore drops the reasons")
    db.throttle()
    assert explain(raised(client, "get_item")).reasons[0].reason == "TableReadProvisionedThroughputExceeded"


class Wrapper(Exception):
    def __init__(self, cause=None, chained=None):
        self.cause, self.__cause__, self.kwargs = cause, chained, None


@pytest.mark.parametrize("fault", ["throttle", "reset"])
def test_wrappers_are_seen_through(db, client, fault):
    getattr(db, fault)(times=2)
    error = raised(client, "update_item")
    copy = ClientError({"Error": error.response["Error"]}, "UpdateItem")  # as PynamoDB makes one
    copy.__cause__ = error
    for wrapper in Wrapper(error), Wrapper(None, error), Wrapper("text", error), Wrapper(Wrapper(copy)):
        assert explain(wrapper) == explain(error)
    copy.__cause__ = None
    assert is_retryable(copy) == is_retryable(error) == (fault == "throttle")


def test_other_errors_are_not_retryable():
    circular, while_handling = Wrapper(), KeyError()
    circular.cause, while_handling.__context__ = circular, ReadTimeoutError(endpoint_url="")
    for error in circular, while_handling, TimeoutError(), KeyboardInterrupt(), ClientError({}, "GetItem"):
        assert not is_retryable(error)
    with pytest.raises(TypeError, match="exception or a response, not str"):
        explain("ThrottlingException")


def test_a_request_that_botocore_refuses_made_no_attempt(client):
    error = raised(client, "get_item", Unheard=1)
    assert (type(error), explain(error).attempts, is_retryable(error)) == (ParamValidationError, 0, False)


def test_tenacity_retries_a_throttle_and_stops_at_an_unknown_outcome(db, client):
    db.throttle(times=5)
    db.lose_reply()
    retrying = tenacity.Retrying(retry=tenacity.retry_if_exception(is_retryable), stop=tenacity.stop_after_attempt(9))
    with pytest.raises(OutcomeUnknown):
        retrying(client.update_item, **ADD)
    assert db.items("orders") == [{"pk": "secret", "n": 1}]


def crossed(error, kind):
    """The error after pickling, which must change nothing that a caller reads."""
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), explain(copy)) == (kind, str(error), explain(error))
    assert pickle.loads(pickle.dumps(explain(error))) == explain(error)
    assert "secret" not in f"{error} {error!r} {explain(error)}"
    return copy


def test_a_throttle_pickles(db, client):
    db.throttle(times=2)
    assert explain(crossed(raised(client, "get_item"), ClientError)).reasons


def test_outcome_unknown_pickles_with_its_item(db, client):
    db.lose_reply()
    guard = {"ConditionExpression": "attribute_not_exists(pk)", "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
    assert crossed(raised(client, "update_item", **guard), OutcomeUnknown).item == KEY["Key"] | {"n": {"N": "1"}}


def test_batch_incomplete_pickles_with_its_remainder(db, client):
    db.partial(1)
    db.throttle(times=None)
    copy = crossed(raised(client, "batch_write_item"), BatchIncomplete)
    assert copy.unprocessed == copy.partial["UnprocessedItems"] == {"orders": DELETES[1:]}


def test_deadline_exceeded_pickles(client):
    with deadline(0):
        diagnosis = explain(crossed(raised(client, "update_item"), DeadlineExceeded))
    assert (diagnosis.kind, diagnosis.attempts, diagnosis.retryable) == (None, 0, True)


def test_a_settings_error_pickles():
    with pytest.raises(SettingsError) as caught:
        register(deadline="soon")
    assert isinstance(crossed(caught.value, SettingsError), ValueError)
