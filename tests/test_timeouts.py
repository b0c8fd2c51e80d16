"""How long one attempt may take. Slow and hung replies pass in virtual time."""

from contextlib import suppress

import pytest
from botocore.config import Config
from botocore.exceptions import ReadTimeoutError
from timeline import Timeline

from dynamo_retry import DeadlineExceeded, OutcomeUnknown, deadline, register

KEY = {"pk": {"S": "a"}}
ADD = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
CALLS = {
    "get": lambda client: client.get_item(TableName="orders", Key=KEY),
    "scan": lambda client: client.scan(TableName="orders"),
    "put": lambda client: client.put_item(TableName="orders", Item=KEY),
    "add": lambda client: client.update_item(TableName="orders", Key=KEY, **ADD),
    "describe": lambda client: client.describe_table(TableName="orders"),
}


@pytest.fixture(autouse=True)
def time(db, monkeypatch):
    return Timeline(monkeypatch)


def warm(db, latency=0.005, config=None, **settings):
    """A client that has made each kind of call once."""
    client = db.client(config=config)
    register(client, **{"base_delay": 0} | settings)
    db.latency = latency
    for call in CALLS.values():
        call(client)
    return client


def timeouts(db, time, client, call, hangs=1):
    """How long each hung attempt lasted."""
    db.requests.clear()
    db.hang(times=hangs)
    with suppress(ReadTimeoutError, OutcomeUnknown):
        CALLS[call](client)
    db.heal()
    ends = [each.at for each in db.requests[1:]] + [time.now]
    return [round(end - each.at, 2) for each, end in zip(db.requests, ends, strict=True) if each.outcome == "hang"]


@pytest.mark.parametrize(
    ("call", "setup", "expected"),
    [
        ("get", {}, [0.25, 0.5, 1]),
        ("scan", {}, [0.75, 1.5, 3]),
        ("get", {"latency": 0.2}, [0.6, 1.2]),
        ("put", {}, [60]),
        ("put", {"deadline": 4}, [4]),
        ("add", {}, [60]),
        ("describe", {"deadline": 30}, [30]),
        ("get", {"max_attempts": 1}, [10]),
        ("get", {"max_attempts": 2}, [0.25, 9.75]),
        ("get", {"attempt_timeout": "2s"}, [2, 2, 2]),
        ("put", {"attempt_timeout": "4s"}, [4, 4, 4]),
        ("get", {"attempt_timeout": "off"}, [60]),
        ("get", {"attempt_timeout": "off", "deadline": 3}, [3]),
        ("get", {"config": Config(read_timeout=0.4)}, [0.25, 0.4, 0.4]),
        ("put", {"config": Config(read_timeout=1), "attempt_timeout": "2s"}, [1, 1]),
        ("put", {"deadline": "unlimited"}, [60, 60]),
    ],
)
def test_how_long_hung_attempts_last(db, time, call, setup, expected):
    assert timeouts(db, time, warm(db, **setup), call, len(expected)) == expected


def test_a_first_read_gets_a_second(db, time):
    client = db.client()
    register(client)
    assert timeouts(db, time, client, "get") == [1]


def test_latency_is_learned_by_operation_and_fades(db, time):
    client = warm(db)
    db.delay(0.7)
    CALLS["scan"](client)
    assert timeouts(db, time, client, "get") == [0.25]
    assert timeouts(db, time, client, "scan") == [2.12]
    for _ in range(110):
        CALLS["scan"](client)
    assert timeouts(db, time, client, "scan") == [0.75]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("limit", [0.2, 3])
def test_a_service_that_never_answers_holds_no_call_past_its_block(db, time, call, limit):
    client = warm(db)
    with deadline(limit):
        assert limit / 2 <= sum(timeouts(db, time, client, call, hangs=100)) <= limit + 0.02


@pytest.mark.parametrize("latency", [0.3, 1, 3, 6])
@pytest.mark.parametrize("threads", [1, 8])
def test_a_service_that_turns_slow_still_serves_every_read(db, time, latency, threads):
    client = warm(db)
    db.latency = latency
    seconds = time.spread(lambda _: CALLS["get"](client), 3 * threads, threads=threads)
    assert sorted(seconds)[: 2 * threads] == pytest.approx([latency] * 2 * threads)  # only the first calls pay


def test_a_service_that_turns_slow_puts_no_write_in_doubt(db, time):
    client = warm(db)
    for db.latency in 1, 4, 8:
        CALLS["add"](client)
    assert db.items("orders")[0]["n"] == 4


def test_a_run_of_timeouts_lengthens_every_calls_timeout_at_once(db, time):
    client = warm(db)
    db.latency = 0.9
    *_, late = time.arrivals(lambda _: time.timed(CALLS["get"], client), 6, every=0.1)
    assert late == pytest.approx(0.9)


def test_hangs_among_answers_do_not(db, time):
    client = warm(db)
    assert [timeouts(db, time, client, "get") for _ in range(5)] == [[0.25]] * 5


def test_a_read_outlasts_a_short_cut(db, time):
    client = warm(db)
    db.hang(times=None)
    seconds, _ = time.together(lambda: time.timed(CALLS["get"], client), lambda: time.sleep(2.5) or db.heal())
    assert 2.5 < seconds < 5


@pytest.mark.parametrize("warm", [0, 50])
def test_one_slow_reply_does_not_lock_out_writes_under_a_short_deadline(db, warm):
    table = db.resource().Table("orders")
    register(table)
    for _ in range(warm):
        table.put_item(Item={"pk": "a"})
    db.delay(3)
    table.put_item(Item={"pk": "a"})
    with deadline(0.5):
        table.put_item(Item={"pk": "b"})
    assert {"pk": "b"} in db.items("orders")


def test_a_write_is_not_sent_with_less_time_than_the_service_has_been_taking(db):
    table = db.resource().Table("orders")
    register(table)
    db.latency = 1
    for _ in range(2):
        table.put_item(Item={"pk": "a"})
    with pytest.raises(DeadlineExceeded), deadline(0.5):
        table.put_item(Item={"pk": "b"})
    assert len(db.requests) == 2
