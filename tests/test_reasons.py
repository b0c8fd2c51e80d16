"""Throttling reasons, from the wire to each place where a person reads them."""

import json
import logging
import random

import pytest
from botocore.exceptions import ClientError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynamo_retry import ThrottlingReason, explain, register
from dynamo_retry.testing import FakeDynamoDB

KEY = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
TABLE = "arn:aws:dynamodb:us-east-1:123456789012:table/orders"
CODES = ["ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"]
SPELLINGS = ["ThrottlingReasons", "throttlingReasons"]
LIMITS = {  # the metric's suffix, and words of the remedy
    "ProvisionedThroughputExceeded": ("ProvisionedThroughputThrottleEvents", "auto scaling"),
    "KeyRangeThroughputExceeded": ("KeyRangeThroughputThrottleEvents", "Contributor Insights"),
    "AccountLimitExceeded": ("AccountLimitThrottleEvents", "Service Quotas"),
    "MaxOnDemandThroughputExceeded": ("MaxOnDemandThroughputThrottleEvents", "maximum on-demand"),
}
HOT = {"reason": "TableReadKeyRangeThroughputExceeded", "resource": TABLE}

pytestmark = pytest.mark.usefixtures("instant_retries")


@pytest.fixture(scope="module")
def shared():
    with FakeDynamoDB() as db:
        db.create_table("orders")
        yield db, db.client()


def throttled(shared, members, code=CODES[0], **keywords):
    """The error of a call whose every attempt gets this reply."""
    db, client = shared
    random.seed(0)
    register(client, **{"max_attempts": 2} | keywords)
    db.fail(code, message="Too fast.", members=members, times=None)
    with pytest.raises(client.exceptions.from_code(code)) as caught:
        client.get_item(**KEY)
    db.heal()
    assert caught.value.response["Error"]["Code"] == code
    return caught.value


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("access", ["Read", "Write"])
@pytest.mark.parametrize("resource", ["Table", "Index"])
def test_each_reason_reaches_the_message_explain_the_metadata_and_the_log(shared, caplog, resource, access, limit):
    name, index = resource + access + limit, "by-user" if resource == "Index" else None
    entry = {"reason": name, "resource": f"{TABLE}/index/{index}" if index else TABLE}
    error = throttled(shared, {"ThrottlingReasons": [entry]})

    (reason,) = explain(error).reasons
    assert (reason.reason, reason.resource, reason.table, reason.index) == (*entry.values(), "orders", index)
    assert (reason.resource_type, reason.operation_type, reason.limit_type) == (resource, access, limit)
    assert reason.metric == access + LIMITS[limit][0]
    assert LIMITS[limit][1] in reason.advice
    assert ("writes to its table are refused" in reason.advice) == name.startswith("IndexWrite")
    assert error.response["ResponseMetadata"]["DynamoRetry"]["Reasons"] == [entry]
    assert str(error).endswith(reason.advice)
    started, gave_up = caplog.messages
    for text in str(error), error.response["Error"]["Message"], str(explain(error)), started, gave_up:
        assert [text.count(part) for part in (*entry.values(), reason.metric, reason.advice)] == [1, 1, 1, 1]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("code", CODES)
def test_either_spelling_is_read_under_any_code(shared, code, spelling):
    assert explain(throttled(shared, {spelling: [HOT]}, code)).reasons == (ThrottlingReason(**HOT),)


def test_a_success_tells_of_the_throttles_on_its_way(shared, caplog):
    db, client = shared
    register(client)
    caplog.set_level(logging.DEBUG, "dynamo_retry")
    names = ["TableReadKeyRangeThroughputExceeded", "TableReadAccountLimitExceeded"]
    db.throttle(names[0], times=2)
    db.throttle(names[1])
    response = client.get_item(**KEY)
    notes = response["ResponseMetadata"]["DynamoRetry"]
    assert json.loads(json.dumps(notes)) == notes
    assert [reason["reason"] for reason in notes["Reasons"]] == names
    assert [attempt["Code"] for attempt in notes["Attempts"]] == [CODES[1], CODES[1], CODES[2], None]
    assert notes["Attempts"][-1]["RequestId"] == response["ResponseMetadata"]["RequestId"]
    assert [reason.reason for reason in explain(response).reasons] == names
    retries = [record.message for record in caplog.records if record.levelno == logging.DEBUG]
    assert [names[0] in line for line in retries] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "parts"), [("TableReadNewLimit", ("Table", "Read", "NewLimit")), ("Moon", (None, None, None))]
)
def test_an_unknown_reason_is_kept(shared, name, parts):
    error = throttled(shared, {"ThrottlingReasons": [{"reason": name, "resource": "elsewhere"}]})
    (reason,) = explain(error).reasons
    assert (reason.resource_type, reason.operation_type, reason.limit_type) == parts
    assert (reason.metric, reason.table, reason.index) == (None, None, None)
    assert f"{name} on elsewhere" in str(error)
    assert "ReadThrottleEvents" in reason.advice


@pytest.mark.parametrize(
    "junk", [None, [], "text", 7, {}, [None], ["text"], [[]], [{}], [{"reason": 7}], [{"Reason": ""}]], ids=repr
)
def test_absent_or_malformed_reasons_leave_a_plain_throttle(shared, junk):
    error = throttled(shared, {} if junk is None else dict.fromkeys(SPELLINGS, junk))
    assert (explain(error).kind, explain(error).attempts, explain(error).reasons) == ("throttle", 2, ())
    assert "Too fast. DynamoDB gave no throttling reason." in str(error)


@pytest.mark.parametrize(
    ("members", "resource"),
    [
        ({"ThrottlingReasons": [7, HOT, HOT]}, TABLE),
        ({"ThrottlingReasons": HOT}, TABLE),
        ({"ThrottlingReasons": "text", "throttlingReasons": [HOT]}, TABLE),
        ({"ThrottlingReasons": [{"Reason": HOT["reason"], "ResourceArn": TABLE}]}, TABLE),
        ({"ThrottlingReasons": [HOT | {"resource": [7]}]}, ""),
    ],
)
def test_what_can_be_read_of_an_odd_list_is_kept(shared, members, resource):
    assert explain(throttled(shared, members)).reasons == (ThrottlingReason(HOT["reason"], resource),)


def test_a_reason_cannot_forge_a_log_line(shared, caplog):
    error = throttled(shared, {"ThrottlingReasons": [{"reason": "a\nERROR b", "resource": "\x1b[2J"}]})
    assert caplog.messages
    assert all(text.isprintable() for text in [str(error), *caplog.messages])


@pytest.mark.parametrize(("deadline", "blames_size"), [("10s", False), ("1m", True)])
def test_after_a_minute_the_advice_names_the_requests_size(shared, deadline, blames_size):
    error = throttled(shared, {"ThrottlingReasons": [HOT]}, max_attempts="unlimited", deadline=deadline)
    assert ["request's size" in text for text in (str(error), explain(error).advice)] == [blames_size] * 2


PIECES = ["Table", "Index", "Read", "Write", *LIMITS, TABLE, ":table/", "/", "/index/", "orders", "\n", "\ud800", "{0}"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text(max_size=8)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*HOT, "Reason"]), inner),
    max_leaves=3,
)
ENTRIES = st.lists(st.fixed_dictionaries({"reason": TEXT, "resource": TEXT}) | JUNK, max_size=3)


@settings(max_examples=80, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(CODES), st.dictionaries(st.sampled_from(SPELLINGS), ENTRIES | JUNK, min_size=1))
def test_no_list_of_reasons_turns_a_throttle_into_another_error(shared, code, members):
    error = throttled(shared, members, code)
    diagnosis = explain(error)
    assert (diagnosis.kind, diagnosis.attempts) == ("throttle", 2)
    assert diagnosis.reasons == explain(ClientError({"Error": {"Code": code}, **members}, "GetItem")).reasons
    assert all(text.isprintable() for text in [str(error), *str(diagnosis).split("\n")])
    for reason in diagnosis.reasons:
        assert all(part in reason.resource for part in (reason.table, reason.index) if part)
