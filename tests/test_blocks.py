"""`deadline()` and `override()`."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import timedelta
from unittest.mock import MagicMock

import pytest
import tenacity
from botocore.exceptions import BotoCoreError, ClientError

from dynamo_retry import DeadlineExceeded, SettingsError, clock, deadline, override, register

KEY = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
OWN = 10  # a GetItem's own deadline

pytestmark = pytest.mark.usefixtures("standard_mode")


class LambdaContext:
    def __init__(self, seconds):
        self._end = clock.now() + seconds

    def get_remaining_time_in_millis(self):
        return int((self._end - clock.now()) * 1000)


@pytest.fixture
def client(db, monkeypatch):
    now = clock.time.monotonic()
    monkeypatch.setattr("time.monotonic", lambda: now)  # only waits take time
    client = db.client()
    register(client, pacing=False, wait=tenacity.wait_fixed(0.2))
    return client


@pytest.fixture
def persists(db, client):
    """For how many seconds a throttled call goes on, rounded up to half a second."""
    db.throttle(times=None)

    def measure(*_, **__):
        start = clock.now()
        with pytest.raises(client.exceptions.ProvisionedThroughputExceededException):
            client.get_item(**KEY)
        return math.ceil((clock.now() - start) * 2) / 2

    return measure


@pytest.mark.parametrize(
    ("limit", "reserve", "seconds"),
    [
        (2, None, 2),
        ("1500ms", None, 1.5),
        (timedelta(seconds=3), "1s", 2),
        (60, None, OWN),
        (math.inf, None, OWN),
    ],
)
def test_a_block_shortens_the_calls_inside_and_no_others(persists, limit, reserve, seconds):
    with deadline(limit, reserve=reserve):
        assert persists() == seconds
    assert persists() == OWN


def test_the_calls_inside_share_one_limit(persists):
    with deadline(12):
        assert persists() == OWN
        assert persists() <= 2.5


def test_nesting_only_shortens(persists):
    with deadline(2), deadline(5), override(deadline="unlimited"):
        assert persists() == 2
    with deadline(5):
        with deadline(1):
            assert persists() == 1
        assert 4 <= persists() <= 4.5


@pytest.mark.parametrize("limit", [0, -1, timedelta(seconds=-1)])
def test_with_no_time_left_nothing_is_sent(db, client, limit):
    with deadline(limit), pytest.raises(DeadlineExceeded, match="GetItem was not sent") as caught:
        client.get_item(**KEY)
    assert isinstance(caught.value, BotoCoreError)
    assert isinstance(caught.value, TimeoutError)
    assert db.requests == []
    client.get_item(**KEY)


def test_a_write_needs_time_to_hear_its_reply(db, client):
    with deadline(0.02):
        client.get_item(**KEY)
        with pytest.raises(DeadlineExceeded):
            client.delete_item(**KEY)
    assert [request.operation for request in db.requests] == ["GetItem"]


def test_a_decorators_time_starts_at_each_call(persists):
    limited = deadline(2)(persists)
    assert [limited(), limited()] == [2, 2]
    assert limited.__name__ == persists.__name__


@pytest.mark.parametrize(("reserve", "seconds"), [(None, 2.5), (0, 3), ("2s", 1)])
def test_a_reserve_is_kept_from_a_lambdas_time(persists, reserve, seconds):
    with deadline(LambdaContext(3), reserve=reserve):
        assert persists() == seconds
    assert deadline(reserve=reserve)(persists)({}, LambdaContext(3)) == seconds


def test_a_bare_decorator_finds_the_handlers_context(persists):
    handler = deadline(persists)
    assert handler({}, LambdaContext(3)) == 2.5
    assert handler(event={}, context=LambdaContext(2)) == 1.5
    assert handler("self", MagicMock(), LambdaContext(2)) == 1.5
    assert [handler({}, None), handler({}, MagicMock())] == [OWN, OWN]  # as unit tests call handlers


@pytest.mark.parametrize("block", [deadline(2), override(deadline=2)], ids=["deadline", "override"])
def test_a_decorated_coroutine_is_covered_while_it_runs_and_other_tasks_are_not(persists, block):
    async def task():
        await asyncio.sleep(0)
        return persists()

    async def both():
        return await asyncio.gather(block(task)(), task())

    assert asyncio.run(both()) == [2, OWN]


def test_misuse_is_refused():
    def generator():
        yield

    for bad in "soon", math.nan, True, [1]:
        with pytest.raises(SettingsError, match="the deadline's limit is"):
            deadline(bad)
    with pytest.raises(SettingsError, match="the deadline's reserve is -1"):
        deadline(5, reserve=-1)
    with pytest.raises(SettingsError, match="max_attempts"):
        override(max_attempts=0)
    with pytest.raises(TypeError, match="needs seconds"), deadline():
        pass
    with pytest.raises(TypeError, match="Lambda handler"):
        deadline(lambda: None)()
    for block in deadline(1), override(deadline=1):
        with pytest.raises(TypeError, match="generator"):
            block(generator)


def test_overrides_nest_and_end_with_their_block(persists):
    with override(deadline=20):
        assert persists() == 20
        with override(wait=tenacity.wait_fixed(6)):
            assert persists() == 18
            with override(max_attempts=2):
                assert persists() == 6
        assert persists() == 20
    assert persists() == OWN


def test_an_exception_ends_a_block(persists):
    with pytest.raises(KeyError), deadline(1), override(max_attempts=1):
        raise KeyError
    assert persists() == OWN


def test_an_override_keeps_each_registrations_other_settings(db, client):
    other = db.client()
    register(other, pacing=False, max_attempts=2)
    db.fail(times=None)
    with override(deadline=1):
        for each, stopped in (client, "deadline"), (other, "max_attempts"), (client, "deadline"):
            with pytest.raises(ClientError) as caught:
                each.get_item(**KEY)
            assert caught.value.response["ResponseMetadata"]["DynamoRetry"]["Stopped"] == stopped


def test_an_override_can_hand_calls_to_stock_botocore(db, client):
    db.fail("TransactionConflictException")
    with override(enabled=False), deadline(0), pytest.raises(client.exceptions.TransactionConflictException):
        client.get_item(**KEY)


@pytest.mark.parametrize("block", [deadline(2), override(deadline=2)], ids=["deadline", "override"])
def test_a_thread_pool_gets_a_block_only_with_the_context(persists, block):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # where new threads inherit the context, this one starts outside the block
        with block:
            assert pool.submit(copy_context().run, persists).result() == 2
            assert pool.submit(persists).result() == OWN


def test_time_slept_counts_under_a_frozen_clock(db):
    freezegun = pytest.importorskip("freezegun")
    client = db.client()
    register(client, pacing=False, wait=tenacity.wait_fixed(1))
    db.throttle(times=None)
    with freezegun.freeze_time("2030-01-01"), deadline(3.5), pytest.raises(ClientError):
        client.get_item(**KEY)
    assert len(db.requests) == 4


def test_a_generator_closes_its_own_block_and_not_the_callers(persists):
    def pages():
        with deadline(3):
            yield

    generator = pages()
    next(generator)
    with override(deadline=5):
        assert list(generator) == []
        assert persists() == 5
    assert persists() == OWN


def test_the_caller_closes_its_own_block_and_not_a_generators(persists):
    def pages():
        with override(deadline=5):
            yield
            yield persists()

    generator = pages()
    with deadline(1):
        next(generator)
    assert list(generator) == [5]
    assert persists() == OWN
