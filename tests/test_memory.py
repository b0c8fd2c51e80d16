"""Memory stays flat. `SOAK=full pytest -s tests/test_memory.py` runs the full sizes, for minutes, with figures."""

import gc
import itertools
import logging
import os
import random
import sys
import time
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError, EndpointConnectionError, ReadTimeoutError

from dynamo_retry import clock, register
from dynamo_retry.testing import wire

FULL = os.environ.get("SOAK") == "full"
pytestmark = [pytest.mark.timeout(3600)] if FULL else []

OK = wire.json_reply({})
HOT_KEY = wire.throttled("TableReadKeyRangeThroughputExceeded", "orders", None).reply()
BUSY_TABLE = wire.throttled("TableWriteProvisionedThroughputExceeded", "orders", None).reply()


@pytest.fixture(autouse=True)
def _no_captured_logs(monkeypatch):
    """pytest would keep every record."""
    monkeypatch.setattr(logging.getLogger("dynamo_retry"), "disabled", True)


def answering(client, choose):
    """Several times faster than the fake, and stores nothing."""

    def answer(request, **_):
        reply = choose()
        if isinstance(reply, type):
            raise reply(endpoint_url=request.url)
        return SimpleNamespace(url=request.url, status_code=reply.status, headers=reply.headers, content=reply.body)

    client.meta.events.register("before-send", answer)
    return client


def memory():
    """Live blocks, which the tests judge, and a text that has the resident size too."""
    gc.collect()
    sys._clear_type_cache()
    blocks, statm = sys.getallocatedblocks(), Path("/proc/self/statm")
    pages = int(statm.read_text().split()[1]) if statm.exists() else 0
    return blocks, f"{blocks:,} blocks" + (f", {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f} MB" if pages else "")


def growth(step, warm_up, steps):
    """Blocks gained over `steps`, once every bounded cache has filled."""
    for number in range(warm_up):
        step(number)
    (before, start), began, cpu = memory(), time.monotonic(), time.process_time()
    for number in range(warm_up, warm_up + steps):
        step(number)
    after, end = memory()
    print(f"\n{steps:,} in {time.monotonic() - began:.0f} s ({time.process_time() - cpu:.0f} s CPU): {start} -> {end}")
    return after - before


def test_distinct_throttled_keys(db):
    client = answering(db.client(), lambda: HOT_KEY)
    retries, keys = register(client, max_attempts=1), 1_000_000 if FULL else 400

    def step(number):
        with suppress(ClientError):
            client.get_item(TableName="orders", Key={"pk": {"S": str(number)}})

    assert growth(step, 1100, keys) < (5000 if FULL else 1000)  # a leaked key is 30
    assert retries.stats().total.throttles == 1100 + keys


def test_distinct_throttled_tables(db):
    throttle = wire.throttled(None, "", None).reply()
    client = answering(db.client(), lambda: throttle)
    retries, tables = register(client, max_attempts=1), 20_000 if FULL else 300

    def step(number):
        with suppress(ClientError):
            client.scan(TableName=f"table-{number}")

    assert growth(step, 1100, tables) < (5000 if FULL else 900)  # a leaked table is 30
    assert retries.stats().total.throttles == 1100 + tables


def test_short_lived_sessions_and_clients(db):
    replies, sessions = itertools.cycle([BUSY_TABLE, OK]), 10_000 if FULL else 9

    def step(number):
        session = db.session()
        client = answering(session.client("dynamodb"), replies.__next__)
        if target := (session, client, None)[number % 3]:
            register(target)  # and never undone
        reply = client.put_item(TableName="orders", Item={"pk": {"S": "a"}})
        assert reply["ResponseMetadata"]["DynamoRetry"]["Sent"] == 2

    with register():
        assert growth(step, 300 if FULL else 6, sessions) < (5000 if FULL else 200)


@pytest.mark.parametrize("target", ["session", "client"])
def test_a_subscriber_that_holds_the_target_does_not_keep_it_alive(db, target):
    class Repository:
        def __init__(self):
            self.session = db.session()
            self.client = self.session.client("dynamodb")
            register(getattr(self, target)).subscribe(self.notice)
            self.client.list_tables()

        def notice(self, record):
            self.latest = record

    repository = weakref.ref(Repository())
    gc.collect()
    assert repository() is None


def test_a_soak_under_faults(db):
    draw, calls, endings = random.Random(0), 1_000_000 if FULL else 500, Counter()
    left = {"orders": [{"DeleteRequest": {"Key": {"pk": {"S": "a"}}}}]}
    faults = [
        *(HOT_KEY, BUSY_TABLE, ConnectionClosedError, EndpointConnectionError, ReadTimeoutError),
        *(wire.ServiceError(code, "").reply() for code in ("InternalServerError", "TransactionConflictException")),
        wire.json_reply({}, headers={wire.CRC: "1"}),
        wire.json_reply({"UnprocessedItems": left}),
    ]

    def choose():
        clock.sleep(0.002)
        return draw.choice(faults) if draw.random() < 0.1 else OK

    client = answering(db.client(), choose)
    retries = register(client)
    add = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
    operations = [
        lambda key: client.get_item(TableName="orders", Key=key),
        lambda key: client.put_item(TableName="orders", Item=key),
        lambda key: client.update_item(TableName="orders", Key=key, **add),
        lambda key: client.batch_write_item(RequestItems=left),
        lambda key: client.transact_write_items(TransactItems=[{"Put": {"TableName": "orders", "Item": key}}]),
    ]

    def step(number):
        try:
            operations[number % 5]({"pk": {"S": str(number)}})
        except ClientError as error:
            endings[number % 5, error.response["Error"]["Code"]] += 1

    warm_up = 10_000 if FULL else 500
    assert growth(step, warm_up, calls) < (5000 if FULL else 1000)
    total = retries.stats().total
    print(total)
    assert list(endings) == [(2, "OutcomeUnknown")]  # only a counter may fail, and only so
    assert (total.calls, total.unknown) == (warm_up + calls, endings.total())


def test_tables_that_are_throttled_once_are_forgotten(db):
    throttle = wire.throttled(None, "", None).reply()
    client = answering(db.client(), lambda: throttle)
    register(client, max_attempts=1)

    def step(number):
        clock.sleep(1)
        with suppress(ClientError):
            client.scan(TableName=f"table-{number}")

    # The stats keep the first thousand names. At this pace the log's cache takes three thousand more to turn over.
    assert growth(step, 4300, 600) < 300
