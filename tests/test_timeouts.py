"""How long one attempt may take. Slow and hung replies pass in virtual time, with no socket and so no hedging."""

from contextlib import suppress
from datetime import datetime, timezone
from email.utils import format_datetime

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
        ("get", {}, [60, 60, 60, 60]),
        ("put", {}, [60, 60, 60, 60]),
        ("put", {"deadline": 4}, [4]),
        ("add", {}, [60]),
        ("describe", {"deadline": 30}, [30]),
        ("get", {"max_attempts": 1}, [60]),
        ("get", {"attempt_timeout": "2s"}, [2, 2, 2]),
        ("put", {"attempt_timeout": "4s", "deadline": 10}, [4, 4, 2]),
        ("get", {"attempt_timeout": "off"}, [60]),
        ("get", {"attempt_timeout": "off", "deadline": 3}, [3]),
        ("get", {"config": Config(read_timeout=0.4)}, [0.4, 0.4, 0.4]),
        ("put", {"config": Config(read_timeout=1), "attempt_timeout": "2s"}, [1, 1]),
        ("put", {"deadline": "unlimited"}, [60, 60]),
    ],
)
def test_how_long_hung_attempts_last(db, time, call, setup, expected):
    assert timeouts(db, time, warm(db, **setup), call, len(expected)) == expected


@pytest.mark.parametrize(("mode", "attempts"), [("standard", 4), ("legacy", 10)])
def test_a_service_that_never_answers_gets_the_attempts_that_stock_would_make(db, time, mode, attempts):
    assert timeouts(db, time, warm(db, config=Config(retries={"mode": mode})), "get", 100) == [60] * attempts


def test_time_that_the_process_lost_does_not_count_against_the_default_deadline(db, time, monkeypatch):
    client, sleep = warm(db, base_delay=0.05), time.sleep
    monkeypatch.setattr("dynamo_retry.clock.sleep", lambda seconds: sleep(seconds + 30))  # frozen during each wait
    db.latency = 0
    db.throttle(times=8)
    assert CALLS["get"](client)["ResponseMetadata"]["RetryAttempts"] == 8


@pytest.mark.parametrize("fault", ["throttle", "fail"])
def test_a_legacy_client_outlasts_what_its_ten_attempts_would(db, time, fault):
    client = warm(db, config=Config(retries={"mode": "legacy"}), base_delay=0.05)
    getattr(db, fault)(times=None)
    seconds, _ = time.together(lambda: time.timed(CALLS["get"], client), lambda: time.sleep(25) or db.heal())
    assert 25 < seconds < 28


@pytest.mark.parametrize(("settings", "limit"), [({}, None), ({"deadline": "1s"}, None), ({"max_attempts": 3}, "3")])
def test_the_request_header_stays_truthful(db, settings, limit):
    client, sent = warm(db, **settings), datetime.now(timezone.utc)
    db.fail(headers={"Date": format_datetime(sent, usegmt=True)})
    CALLS["get"](client)
    header = dict(part.split("=") for part in db.requests[-1].headers["amz-sdk-request"].split("; "))
    assert (header["attempt"], header.get("max")) == ("2", limit)
    assert header.get("ttl", "9") > sent.strftime("%Y%m%dT%H%M%SZ")


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("limit", [0.2, 3])
def test_a_service_that_never_answers_holds_no_call_past_its_block(db, time, call, limit):
    client = warm(db)
    with deadline(limit):
        assert limit / 2 <= sum(timeouts(db, time, client, call, hangs=100)) <= limit + 0.02


@pytest.mark.parametrize("latency", [0.3, 3, 7, 12])
@pytest.mark.parametrize("threads", [1, 8])
def test_a_service_that_turns_slow_still_serves_every_read(db, time, latency, threads):
    client = warm(db)
    db.latency = latency
    seconds = time.spread(lambda _: CALLS["get"](client), 3 * threads, threads=threads)
    assert seconds == pytest.approx([latency] * 3 * threads)


def test_a_service_that_turns_slow_puts_no_write_in_doubt(db, time):
    client = warm(db)
    for db.latency in 1, 8, 30:
        CALLS["add"](client)
    assert db.items("orders")[0]["n"] == 4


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


@pytest.mark.parametrize("before", ["partial", "throttle"])
def test_quick_attempts_do_not_use_up_the_allowance_for_slow_ones(db, time, before):
    client = warm(db)
    db.partial(processed=2, times=4) if before == "partial" else db.throttle(times=4)
    db.hang()
    client.batch_write_item(RequestItems={"orders": [{"PutRequest": {"Item": {"pk": {"S": k}}}} for k in "abcdefghij"]})
    assert len(db.items("orders")) == 10


def test_one_slow_moment_does_not_hold_back_the_writes_after_it(db, time):
    client = warm(db)
    db.delay(1.3, times=5)
    time.spread(lambda _: CALLS["put"](client), 5, threads=5)
    with deadline(1):
        assert "DynamoRetry" not in CALLS["put"](client)["ResponseMetadata"]


def test_a_legacy_client_waits_for_a_server_that_is_starting(db, time):
    client = db.client(config=Config(retries={"mode": "legacy"}))
    register(client)
    db.refuse(times=None)
    response, _ = time.together(lambda: CALLS["get"](client), lambda: time.sleep(20) or db.heal())
    assert response["ResponseMetadata"]["DynamoRetry"]["Kind"] == "unreachable"
