"""How long a call waits between attempts, and when it stops."""

import random
from itertools import pairwise

import pytest
import tenacity
from botocore.config import Config
from botocore.exceptions import ClientError

from dynamo_retry import OutcomeUnknown, clock, register

KEY = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
THROTTLE = "ProvisionedThroughputExceededException"
CURVE = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]


@pytest.fixture(autouse=True)
def _only_waits_take_time(monkeypatch):
    now = clock.time.monotonic()
    monkeypatch.setattr("time.monotonic", lambda: now)


def waits(db, client, code=THROTTLE, times=9, headers=None, **settings):
    """The time between the requests of one call, as the service saw it."""
    register(client, **{"pacing": False, "deadline": "unlimited"} | settings)
    db.requests.clear()
    db.fail(code, times=times, headers=headers)
    client.get_item(**KEY)
    return [round(second.at - first.at, 6) for first, second in pairwise(db.requests)]


def give_up(db, client, code=THROTTLE, operation="get_item", request=KEY, **settings):
    register(client, pacing=False, **settings)
    db.requests.clear()
    db.fail(code, times=None)
    with pytest.raises(ClientError) as caught:
        getattr(client, operation)(**request)
    db.heal()
    return caught.value.response["ResponseMetadata"]


def span(db):
    return db.requests[-1].at - db.requests[0].at


@pytest.mark.parametrize(
    ("code", "settings", "expected"),
    [
        (THROTTLE, {}, CURVE),
        (THROTTLE, {"base_delay": "1s", "max_delay": "3s"}, [1, 2, 3, 3]),
        (THROTTLE, {"base_delay": "2s", "max_delay": "1s"}, [1, 1]),
        ("InternalServerError", {}, [0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1, 1]),
        ("LimitExceededException", {}, [0.5, 1, 2, 4, 5]),
        ("ExpiredTokenException", {}, [0.1, 0.2]),
        ("ExpiredTokenException", {"base_delay": "5s"}, [0.4, 0.4]),
    ],
)
def test_each_kind_scales_the_exponential_curve(db, code, settings, expected):
    assert waits(db, db.client(), code, len(expected), jitter="none", **settings) == expected


def test_conflicts_wait_briefly(db):
    drawn = waits(db, db.client(), "TransactionConflictException", jitter="none")
    assert 0 < drawn[0] <= CURVE[0] < drawn[-1] <= 0.5


@pytest.mark.parametrize(("jitter", "least"), [("full", 0), ("equal", 0.5)])
def test_jitter_spreads_over_its_range_even_at_the_cap(db, jitter, least):
    drawn = waits(db, db.client(), times=60, jitter=jitter)
    shares = [wait / most for wait, most in zip(drawn, CURVE + [5] * 51, strict=True)]
    assert all(least <= share <= 1 for share in shares)
    assert min(shares[9:]) < least + 0.15
    assert max(shares[9:]) > 0.85


def test_decorrelated_jitter_draws_from_the_wait_before(db):
    drawn = waits(db, db.client(), times=60, jitter="decorrelated")
    assert all(0.05 <= wait <= min(5, 3 * before) + 1e-5 for before, wait in pairwise([0.05, *drawn]))
    assert any(wait < before for before, wait in pairwise(drawn))
    assert max(drawn) == 5


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (tenacity.wait_fixed(7), [7, 7, 7]),
        (tenacity.wait_incrementing(1, 2) + tenacity.wait_fixed(0.5), [1.5, 3.5, 5.5]),
        (tenacity.wait_chain(tenacity.wait_none(), tenacity.wait_fixed(1)), [0, 1, 1]),
        (lambda state: 1 + state.seconds_since_start, [1, 2, 4]),
        (lambda state: state.outcome.exception().response["ResponseMetadata"]["HTTPStatusCode"] / 100, [5, 5, 5]),
        (lambda _: -1, [0, 0, 0]),
    ],
)
def test_a_tenacity_wait_replaces_the_curve(db, wait, expected):
    assert waits(db, db.client(), "InternalServerError", 3, wait=wait) == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [("1500", 1.5), ("10", 0.05), ("60000", 5.05), ("9" * 400, 5.05), ("-5", 0.05), ("soon", 0.05), ("nan", 0.05)],
    ids=lambda value: str(value)[:8],
)
def test_retry_after_lengthens_a_wait_by_up_to_five_seconds(db, header, expected):
    assert waits(db, db.client(), times=1, headers={"x-amz-retry-after": header}, jitter="none") == [expected]


def test_a_retry_after_beyond_the_deadline_ends_the_call_at_once(db):
    start = clock.now()
    with pytest.raises(ClientError, match=THROTTLE):
        waits(db, db.client(), headers={"x-amz-retry-after": "3000"}, deadline=2)
    assert (len(db.requests), clock.now()) == (1, start)


@pytest.mark.parametrize(
    ("operation", "request_", "deadline", "seconds"),
    [
        ("get_item", KEY, "auto", 10),
        ("transact_write_items", {"TransactItems": [{"Delete": KEY}]}, "auto", 10),
        ("scan", {"TableName": "orders"}, "auto", 60),
        ("list_tables", {}, "auto", 60),
        ("scan", {"TableName": "orders"}, "500ms", 0.5),
        ("get_item", KEY, "2m", 120),
    ],
)
@pytest.mark.usefixtures("standard_mode")
def test_a_call_uses_most_of_its_deadline_and_never_more(db, operation, request_, deadline, seconds):
    client = db.client()
    for seed in range(3):
        random.seed(seed)
        start = clock.now()
        metadata = give_up(db, client, operation=operation, request=request_, deadline=deadline)
        assert 0.7 * seconds < clock.now() - start < seconds
        assert metadata["DynamoRetry"]["Stopped"] == "deadline"
        assert "MaxAttemptsReached" not in metadata


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_max_attempts_counts_the_first_and_beats_the_clients_limit(db, limit):
    metadata = give_up(
        db, db.client(config=Config(retries={"total_max_attempts": 4})), max_attempts=limit, jitter="none"
    )
    assert (len(db.requests), metadata["RetryAttempts"], metadata["MaxAttemptsReached"]) == (limit, limit - 1, True)
    assert metadata["DynamoRetry"]["Stopped"] == "max_attempts"
    assert span(db) == pytest.approx(sum(CURVE[: limit - 1]))


def test_the_limit_counts_attempts_of_every_kind(db):
    db.reset()
    db.fail("TransactionConflictException")
    assert give_up(db, db.client(), max_attempts=3)["RetryAttempts"] == 2


@pytest.mark.parametrize(
    ("retries", "attempts", "stock_seconds"),
    [
        ({"mode": "standard", "total_max_attempts": 4}, 4, 1 + 2 + 4),
        ({"mode": "standard", "max_attempts": 2}, 3, 1 + 2),
        ({"mode": "legacy", "max_attempts": 5}, 6, 0.05 * 31),
        ({"mode": "standard", "total_max_attempts": 1}, 1, 0),
    ],
)
def test_a_clients_limit_is_kept_and_throttles_get_no_less_time_than_stock_gives(db, retries, attempts, stock_seconds):
    give_up(db, db.client(config=Config(retries=retries)))
    assert len(db.requests) == attempts
    assert span(db) >= stock_seconds


def test_aws_max_attempts_is_inherited_unless_the_setting_lifts_it(db, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    client = db.client()
    assert give_up(db, client, "InternalServerError")["RetryAttempts"] == 1
    assert len(waits(db, client, max_attempts="unlimited")) == 9


@pytest.mark.parametrize("limit", [2, 4, "unlimited"])
def test_a_transaction_in_progress_is_retried_for_five_seconds_however_few_the_attempts(db, limit):
    client = db.client()
    register(client, max_attempts=limit)
    db.fail("TransactionInProgressException", times=None)
    with pytest.raises(OutcomeUnknown):
        client.transact_write_items(TransactItems=[{"Delete": KEY}])
    assert span(db) >= 5


def test_the_curve_does_not_overflow_in_a_long_call(db):
    assert 2.5 <= waits(db, db.client(), times=1030, jitter="equal")[-1] <= 5
