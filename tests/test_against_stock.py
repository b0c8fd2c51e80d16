"""On default settings the plugin does no worse than stock boto3's standard or legacy mode, whoever shares the table.

Each table meets one load, in virtual time. AGAINST_STOCK_SEEDS=20 tries every pair, with that many seeds.
"""

import itertools
import os
import random
from contextlib import suppress
from types import SimpleNamespace

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from timeline import Timeline

from dynamo_retry import register
from dynamo_retry.testing import FakeDynamoDB

SEEDS = int(os.environ.get("AGAINST_STOCK_SEEDS", "0"))
SESSION = boto3.Session()
RATE, SECONDS = 16, 12  # units a second, and about how long a load takes
ONCE = Config(retries={"total_max_attempts": 1})


class World:
    """A table, and a load that counts its calls' failures and durations."""

    def __init__(self, db, timeline, contender, seed):
        self.db, self.time, self._contender = db, timeline, contender
        self.failed, self.durations, self.done, self.random = 0, [], False, random.Random(seed)

    def client(self):
        mode = "standard" if self._contender == "plugin" else self._contender
        attempts = {"total_max_attempts": 4} if self._contender == "standard" else {}  # 3 before botocore 1.44
        client = self.db.client(SESSION, config=Config(retries={"mode": mode, **attempts}))
        register(client, enabled=self._contender == "plugin")
        return client

    def call(self, method, **request):
        start = self.time.now
        try:
            return method(**request)
        except ClientError:
            self.failed += 1
            return {}
        finally:
            self.durations.append(self.time.now - start)

    def put(self, client, number):
        self.call(client.put_item, TableName="orders", Item=item(number))

    def neighbour(self, rate_at):
        """Another program, which neither paces nor retries."""
        client, start = self.db.client(SESSION, config=ONCE), self.time.now
        while not self.done:
            self.time.sleep(self.random.expovariate(rate_at(self.time.now - start)))
            with suppress(ClientError):
                client.delete_item(TableName="orders", Key={"pk": {"S": "theirs"}})


def item(number):
    return {"pk": {"S": str(number)}, "shard": {"S": "one"}}


def own_table(world):
    world.db.capacity("orders", write=RATE)


def steady_neighbour(world):
    world.db.capacity("orders", write=RATE)
    world.neighbour(lambda _: 0.9 * RATE)


def bursting_neighbour(world):
    world.db.capacity("orders", write=RATE, reasons=False)
    world.neighbour(lambda at: 3 * RATE if at % 6 < 3 else 2)


def random_refusals(world):
    world.db.throttle(chance=0.15, operation="PutItem")
    world.db.partial(2, chance=0.15)


def a_spell_of_refusals(world):
    world.time.sleep(0.2)
    world.db.throttle(times=None)
    world.time.sleep(2)
    world.db.heal()


def hot_index_partition(world):
    world.db.capacity("orders", index="by-shard", per_key=RATE)


def many_routers(world):
    world.db.capacity("orders", write=RATE, routers=4)


def capacity_that_falls_and_returns(world):
    for rate in (RATE, RATE / 3, 4 * RATE):
        world.db.capacity("orders", write=rate)
        world.time.sleep(4)


def live(world):
    client, count = world.client(), RATE * SECONDS // 2
    arrivals = itertools.accumulate(world.random.expovariate(RATE / 2) for _ in range(count))
    return [lambda n=n, at=at: world.time.sleep(at) or world.put(client, n) for n, at in enumerate(arrivals)]


def pool(world, clients=1, threads=6):
    numbers = iter(range(RATE * SECONDS // 2))
    made = [world.client() for _ in range(clients)]
    return [lambda client=client: [world.put(client, n) for n in numbers] for client in made * threads]


def lone_caller(world):
    return pool(world, threads=1)


def fleet(world):
    return pool(world, clients=3, threads=2)


def batches(world):
    client, starts = world.client(), iter(range(0, RATE * SECONDS, 12))

    def load():
        for start in starts:
            left = {"orders": [{"PutRequest": {"Item": item(start + n)}} for n in range(12)]}
            while left:  # as batch_writer does
                left = world.call(client.batch_write_item, RequestItems=left).get("UnprocessedItems")

    return [load, load]


def run(table, load, contender, seed):
    """The calls that failed, the slowest call but one, and the seconds that the load took."""
    random.seed(seed)
    with pytest.MonkeyPatch.context() as patch:
        timeline = Timeline(patch)
        with FakeDynamoDB(seed=seed, record=False) as db:
            db.create_table("orders", indexes={"by-shard": "shard"})
            db.latency = 0.02
            world, start, ends = World(db, timeline, contender, seed), timeline.now, []
            jobs = load(world)

            def run_job(job):
                job()
                ends.append(timeline.now - start)
                world.done = len(ends) == len(jobs)

            timeline.together(lambda: table(world), *(lambda job=job: run_job(job) for job in jobs))
    late = sum(seconds > 10 for seconds in world.durations) * (load is not batches)
    return SimpleNamespace(failed=world.failed + late, tail=sorted(world.durations)[-2], seconds=max(ends))


TABLES = [own_table, steady_neighbour, bursting_neighbour, random_refusals, a_spell_of_refusals]
TABLES += [hot_index_partition, many_routers, capacity_that_falls_and_returns]
LOADS = [fleet, pool, live, lone_caller, batches]
CASES = list(
    itertools.product(TABLES, LOADS, range(SEEDS)) if SEEDS else zip(TABLES, LOADS * 2, range(8), strict=False)
)


@pytest.mark.parametrize(("table", "load", "seed"), CASES)
def test_no_worse_than_stock(table, load, seed):
    ours, *stock = (run(table, load, contender, seed) for contender in ("plugin", "standard", "legacy"))
    assert ours.failed <= min(each.failed for each in stock)
    for peer in [each for each in stock if not each.failed]:  # one that drops calls has less to do
        if load is live:
            assert ours.tail <= 1.5 * peer.tail + 0.25
        else:
            assert ours.seconds <= 1.15 * peer.seconds + 1


@pytest.mark.parametrize("seed", range(3))
def test_a_bulk_load_does_not_keep_to_what_it_measured_in_a_neighbours_burst(seed):
    def short_bursts(world):
        world.db.capacity("orders", write=2 * RATE, burst=1, banked=0)
        world.neighbour(lambda at: 7 * RATE if at % 3 < 1.5 else 2)

    ours, stock = (run(short_bursts, batches, contender, seed) for contender in ("plugin", "legacy"))
    assert ours.seconds <= 1.15 * stock.seconds + 1
