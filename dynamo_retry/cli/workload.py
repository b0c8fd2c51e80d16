"""The demo's scenes. Each run of one gets the same calls, the same faults and a fresh server, and is measured alike."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Protocol

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from dynamo_retry import OutcomeUnknown, register
from dynamo_retry.telemetry.stats import Stats
from dynamo_retry.testing import FakeDynamoDB

_NETWORK_SECONDS, _CONNECTIONS = 0.005, 200

Figures = dict[str, str]


class Job(NamedTuple):
    """A call, and how long after the start it is made at the earliest."""

    call: Callable[[], object]
    at: float = 0.0


class Timed(NamedTuple):
    """How a job ended, and after how long."""

    ending: str
    seconds: float


class Scene(Protocol):
    """One comparison."""

    story: str
    moral: str
    threads: int

    def prepare(self, db: FakeDynamoDB, dynamodb: Any) -> list[Job]: ...

    def figures(self, db: FakeDynamoDB, results: list[Timed]) -> Figures: ...


class Crowd:
    """A table that cannot keep up, and counters whose replies get lost."""

    moral = (
        "A paced call waits its turn, so its median can be the higher. An addition whose reply is lost may have been "
        "applied: boto3 sends it again, and the plugin tells the caller."
    )
    threads, _CAPACITY = 32, 100

    def __init__(self, seconds: float) -> None:
        self._counters = math.ceil(self._CAPACITY * seconds / 10)
        self._orders, self._lost = 10 * self._counters, math.ceil(self._counters / 10)
        self._burst = min(1.0, seconds / 10)  # or a short run would never be throttled
        self.story = (
            f"{self.threads} threads put {self._orders} orders in a table that takes {self._CAPACITY} writes a second, "
            f"and add 1 to each of {self._counters} counters. The network loses the reply to {self._lost} of those."
        )

    def prepare(self, db: FakeDynamoDB, dynamodb: Any) -> list[Job]:
        db.capacity("orders", write=self._CAPACITY, burst=self._burst)
        db.create_table("counters")
        for _ in range(self._lost):
            db.lose_reply(table="counters", after=self._counters // self._lost - 1)
        orders, counters, jobs = dynamodb.Table("orders"), dynamodb.Table("counters"), []
        add = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": 1}}
        for number in range(self._orders):
            jobs.append(Job(partial(orders.put_item, Item={"pk": str(number)})))
            if not number % 10:
                jobs.append(Job(partial(counters.update_item, Key={"pk": str(number)}, **add)))
        return jobs

    def figures(self, db: FakeDynamoDB, results: list[Timed]) -> Figures:
        return {
            f"orders stored, of {self._orders}": f"{len(db.items('orders')):,}",
            "calls failed": _count(results, "failed"),
            "counted twice": f"{sum(item['n'] > 1 for item in db.items('counters')):,}",
            "raised OutcomeUnknown": _count(results, "unknown"),
            "requests sent": f"{db.counts.requests:,}",
            "requests refused": f"{db.counts.refused:,}",
            **_latencies("latency", results),
        }


class Tail:
    """Reads, of which a few stall."""

    moral = "The plugin sends a silent read again, and takes whichever copy answers first."
    threads, _ONE_IN, _STALL = 4, 50, 0.5

    def __init__(self, seconds: float) -> None:
        self._stalls = math.ceil(5 * seconds)
        self.story = (
            f"{self.threads} threads make {self._stalls * self._ONE_IN} reads. One reply in {self._ONE_IN} is "
            f"{self._STALL} s late."
        )

    def prepare(self, db: FakeDynamoDB, dynamodb: Any) -> list[Job]:
        for _ in range(self._stalls):
            db.delay(self._STALL, after=self._ONE_IN - 1)
        return [Job(partial(dynamodb.Table("orders").get_item, Key={"pk": "a"}))] * (self._stalls * self._ONE_IN)

    def figures(self, db: FakeDynamoDB, results: list[Timed]) -> Figures:
        return {"reads sent": f"{db.counts.requests:,}", **_latencies("read latency", results)}


class Live:
    """Single writes that arrive during a bulk load."""

    moral = "The plugin lets live calls go first, and gives the load the rest."
    threads, _CAPACITY, _WRITERS, _RATE = _CONNECTIONS, 200, 8, 20

    def __init__(self, seconds: float) -> None:
        self._live, self._rows = math.ceil(self._RATE * seconds), math.ceil(self._CAPACITY * seconds)
        self.story = (
            f"{self._WRITERS} batch_writers load {self._rows} rows into a table that takes {self._CAPACITY} writes a "
            f"second, while {self._RATE} live writes a second arrive."
        )

    def prepare(self, db: FakeDynamoDB, dynamodb: Any) -> list[Job]:
        db.capacity("orders", write=self._CAPACITY, banked=0)
        orders = dynamodb.Table("orders")

        def load(part: int) -> None:
            with orders.batch_writer() as writer:
                for number in range(part, self._rows, self._WRITERS):
                    writer.put_item(Item={"pk": f"row-{number}"})

        live = [Job(partial(orders.put_item, Item={"pk": f"live-{n}"}), n / self._RATE) for n in range(self._live)]
        return [Job(partial(load, part)) for part in range(self._WRITERS)] + live

    def figures(self, db: FakeDynamoDB, results: list[Timed]) -> Figures:
        live, rows = results[self._WRITERS :], sum(item["pk"].startswith("row") for item in db.items("orders"))
        return {
            f"rows loaded, of {self._rows}": f"{rows:,}",
            "live calls failed": _count(live, "failed"),
            **_latencies("live latency", live),
        }


def scenes(seconds: float) -> list[Scene]:
    """Sized so that two runs of each take about `seconds` in all."""
    return [Tail(seconds / 10), Live(seconds / 7), Crowd(seconds / 5)]


def measure(scene: Scene, name: str, *, plugin: bool) -> tuple[Figures, Stats | None]:
    """The figures by label, and the plugin's own account."""
    with FakeDynamoDB(http=True, record=False) as db:
        db.create_table("orders")
        db.latency = _NETWORK_SECONDS
        dynamodb = db.resource(config=Config(max_pool_connections=_CONNECTIONS))
        with closing(dynamodb.meta.client):
            registration, jobs = register(dynamodb) if plugin else None, scene.prepare(db, dynamodb)
            started = time.monotonic()
            results = _drive(name, db, jobs, scene.threads)
            taken = {"time taken": f"{time.monotonic() - started:.1f} s"}
            return scene.figures(db, results) | taken, registration.stats() if registration else None


def _drive(name: str, db: FakeDynamoDB, jobs: Sequence[Job], threads: int) -> list[Timed]:
    pool, started = ThreadPoolExecutor(threads), time.monotonic()
    try:
        futures = [pool.submit(_timed, job, started) for job in jobs]
        while True:
            done, pending = wait(futures, timeout=1)
            bar = "#" * (20 * len(done) // len(jobs))
            counts = f"{len(done):>4} of {len(jobs)} calls, {db.counts.refused:>4} refused"
            print(f"{name:<13}{time.monotonic() - started:5.1f} s  [{bar:<20}] {counts}", flush=True)
            if not pending:
                return [future.result() for future in futures]
    except BaseException:
        db.capacity("orders")  # on Ctrl-C, let the calls under way finish at once
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _timed(job: Job, start: float) -> Timed:
    time.sleep(max(0.0, start + job.at - time.monotonic()))
    started, ending = time.monotonic(), "succeeded"
    try:
        job.call()
    except OutcomeUnknown:
        ending = "unknown"
    except (ClientError, BotoCoreError):
        ending = "failed"
    return Timed(ending, time.monotonic() - started)


def _count(results: list[Timed], ending: str) -> str:
    return f"{Counter(each.ending for each in results)[ending]:,}"


def _latencies(label: str, results: list[Timed]) -> Figures:
    times = sorted(each.seconds for each in results)
    return {
        f"{label}, {name}": f"{1000 * times[math.ceil(share * len(times)) - 1]:,.0f} ms"
        for name, share in (("median", 0.5), ("p99", 0.99))
    }
