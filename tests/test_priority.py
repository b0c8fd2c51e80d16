"""Live calls go first at a shared pacer, and background work yields to other programs too. In virtual time."""

import itertools
import random
import statistics
from contextlib import nullcontext

import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from timeline import Timeline

from dynamo_retry import override, register

RATE = 40


@pytest.fixture(autouse=True)
def time(db, monkeypatch):
    db.latency = 0.005
    return Timeline(monkeypatch)


def key(name):
    return {"pk": {"S": str(name)}}


def loader(client, batches, threads=3, block=nullcontext):
    starts = iter(range(0, 25 * batches, 25))

    def load():
        with block():
            for start in starts:
                puts = [{"PutRequest": {"Item": key(start + n)}} for n in range(25)]
                left = {"orders": puts}
                while left:  # for stock's sake
                    left = client.batch_write_item(RequestItems=left)["UnprocessedItems"]

    return [load] * threads


def live(time, client, count, every, after=3):
    """Jobs that give each put's seconds, or None if it was refused."""

    def put(number):
        time.sleep(after + (number + random.random()) * every)
        try:
            return time.timed(client.put_item, TableName="orders", Item=key(f"live {number}"))
        except ClientError:
            return None

    return [lambda n=n: put(n) for n in range(count)]


@pytest.mark.parametrize("reasons", [True, False])
def test_live_calls_pass_a_bulk_load_which_takes_what_is_left(db, time, reasons):
    client = db.client()
    register(client)
    db.capacity("orders", write=RATE, reasons=reasons)
    start = time.now
    seconds = time.together(*live(time, client, 60, 0.2), *loader(client, 28))[:60]
    assert statistics.median(seconds) < 0.1
    assert max(seconds) < 1
    assert len(db.items("orders")) == 760
    assert time.now - start < 1.1 * 760 / RATE


def test_a_bulk_load_keeps_a_share_however_many_live_calls_wait(db, time):
    client, numbers = db.client(), itertools.count(100)
    register(client, limits=f"orders:write={RATE}")
    loaded = []

    def press():
        while not loaded:
            client.put_item(TableName="orders", Item=key(next(numbers)))

    time.together(*[press] * 8, lambda: loaded.append(time.timed(loader(client, 2)[0])))
    assert 5 < loaded[0] < 15  # 50 units, at a tenth of the rate


def test_a_background_block_yields_to_the_live_calls_of_its_own_service(db, time):
    client = db.client()
    register(client, profile="web")
    db.capacity("orders", write=RATE, burst=5)
    jobs = loader(client, 40, block=lambda: override(profile=" Background "))
    seconds = time.together(*live(time, client, 100, 0.2), *jobs)[:100]
    assert None not in seconds
    assert sorted(seconds)[94] < 0.05
    assert len(db.items("orders")) == 1100


@pytest.mark.parametrize(("enabled", "refused"), [(True, range(7)), (False, range(20, 200))])
def test_a_background_job_leaves_another_program_its_capacity(db, time, enabled, refused):
    service, job = (db.client(config=Config(retries={"total_max_attempts": n, "mode": "legacy"})) for n in (1, 10))
    register(job, profile="background", enabled=enabled)
    db.capacity("orders", write=RATE, burst=10, banked=1)
    assert time.together(*live(time, service, 200, 0.1), *loader(job, 30))[:200].count(None) in refused


def test_background_work_never_fails_for_being_slow(db, time):
    client = db.client()
    retries = register(client, profile="background", limits="orders:write=0.05")
    assert time.timed(time.together, *loader(client, 4, threads=4)) > 1400
    assert (retries.stats().total.items, retries.stats().total.units) == (100, 100)


def test_background_work_outlasts_a_long_spell_of_throttling(db, time):
    client = db.client(config=Config(retries={"total_max_attempts": 3}))
    register(client, profile="background")
    db.capacity("orders", write=0)
    time.together(*loader(client, 2), lambda: time.sleep(200) or db.capacity("orders", write=RATE))
    assert len(db.items("orders")) == 50


def test_paced_work_shows_its_progress(db, time):
    client = db.client()
    retries = register(client, profile="background")
    loader(client, 2)[0]()
    list(client.get_paginator("scan").paginate(TableName="orders", Limit=20))
    work = {name: (counts.items, counts.units) for name, counts in retries.stats().operations.items()}
    assert work == {"BatchWriteItem": (50, db.counts.write_units), "Scan": (50, db.counts.read_units)}
    assert "orders      BatchWriteItem     50     50" in retries.report()


def test_a_query_of_a_starved_partition_ends_though_others_are_being_served(db, time):
    client, numbers, ended = db.client(), itertools.count(), []
    register(client)
    db.throttle("TableReadKeyRangeThroughputExceeded", times=None, operation="Query")
    db.throttle("TableReadKeyRangeThroughputExceeded", chance=0.5, operation="Scan")

    def starve():
        with pytest.raises(ClientError, match="KeyRange"):
            client.query(
                TableName="orders", KeyConditionExpression="pk = :a", ExpressionAttributeValues={":a": {"S": "a"}}
            )
        ended.append(time.now)

    def pass_by():
        while not ended and next(numbers) < 400:
            time.sleep(1)
            client.scan(TableName="orders")

    assert time.timed(time.together, starve, pass_by) < 200
