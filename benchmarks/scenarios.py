"""Each scenario sets up the fake, drives it from client processes, and names the figures that matter."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from dynamo_retry.testing import FakeDynamoDB


class Sample(NamedTuple):
    ended: float
    latency: float
    failed: bool
    missing: int


class Driver:
    """One client process."""

    def __init__(self, resource: Any, retrying: Callable[..., Any], seconds: int, process: int) -> None:
        self.resource, self.table, self.retrying = resource, resource.Table("bench"), retrying
        self.seconds, self.process = seconds, process
        self.samples: list[Sample] = []
        self.start = time.monotonic()

    def timed(self, job: Callable[[int], int | None], number: int) -> None:
        start, failed, missing = time.monotonic(), False, None
        try:
            missing = self.retrying(job)(number)
        except (BotoCoreError, ClientError):
            failed = True
        now = time.monotonic()
        self.samples.append(Sample(now - self.start, now - start, failed, missing or 0))

    def closed_loop(self, job: Callable[[int], int | None], numbers: Iterable[int], threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda number: self.timed(job, number), numbers))

    def for_a_while(self, job: Callable[[int], int | None], threads: int) -> None:
        def loop(thread: int) -> None:
            for number in range(thread, 100_000, threads):
                if time.monotonic() - self.start < self.seconds:
                    self.timed(job, number)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(loop, range(threads)))

    def arrivals(self, job: Callable[[int], int | None], rate: int) -> None:
        """Calls keep arriving, whatever became of earlier ones."""
        with ThreadPoolExecutor(400) as pool:
            for number in range(rate * self.seconds):
                time.sleep(max(0, self.start + number / rate - time.monotonic()))
                pool.submit(self.timed, job, number)

    def put(self, number: int) -> None:
        self.table.put_item(Item={"pk": f"{self.process}-{number}", "text": "x" * 200})

    def get(self, number: int) -> None:
        self.table.get_item(Key={"pk": f"0-{number}"})

    def add(self, key: object) -> None:
        self.table.update_item(Key={"pk": str(key)}, UpdateExpression="ADD n :1", ExpressionAttributeValues={":1": 1})


class Scenario(NamedTuple):
    title: str
    prepare: Callable[[FakeDynamoDB, int], object]
    drive: Callable[[Driver], object]
    figures: tuple[str, ...]
    processes: int = 1


def provision(db: FakeDynamoDB, **rates: float) -> None:
    """Starts with one second's capacity in the bucket, and banks up to 300 s of it, as DynamoDB does."""
    db.capacity("bench", burst=300, banked=1, **rates)


def bulk_load(driver: Driver) -> None:
    def load(part: int) -> None:
        with driver.table.batch_writer() as writer:
            for number in range(part, 500 * driver.seconds, 8):
                writer.put_item(Item={"pk": str(number), "text": "x" * 200})

    driver.closed_loop(load, range(8), 8)


def fill(db: FakeDynamoDB, _: int) -> None:
    with db.resource().Table("bench").batch_writer() as writer:
        for number in range(1000):
            writer.put_item(Item={"pk": str(number)})
    provision(db, read=200)


def batch_get(driver: Driver) -> None:
    def read(number: int) -> int:
        keys = [{"pk": str(number % 10 * 100 + n)} for n in range(100)]
        return 100 - len(driver.resource.batch_get_item(RequestItems={"bench": {"Keys": keys}})["Responses"]["bench"])

    driver.closed_loop(read, range(4 * driver.seconds), 8)


def hot_key(driver: Driver) -> None:
    """Only the calls to other keys are timed."""
    heavy = Driver(driver.resource, driver.retrying, driver.seconds, 0)
    thread = threading.Thread(
        target=heavy.closed_loop, args=[lambda _: heavy.add("hot"), range(50 * driver.seconds), 16]
    )
    thread.start()
    driver.arrivals(driver.add, 30)
    thread.join()


def blip(db: FakeDynamoDB, seconds: int) -> None:
    threading.Timer(seconds / 4, db.outage, [min(5, seconds / 4)]).start()


def saturate(driver: Driver) -> None:
    driver.closed_loop(driver.put, range(100 * driver.seconds), 32)


SCENARIOS = {
    "saturate": Scenario(
        "32 threads, 100 writes/s",
        lambda db, _: provision(db, write=100),
        saturate,
        ("failed", "seconds", "refused", "median", "p99"),
    ),
    "fleet": Scenario(
        "12 processes of 2 threads, 100 writes/s",
        lambda db, _: provision(db, write=100),
        lambda driver: driver.for_a_while(driver.put, 2),
        ("failed", "stored", "refused", "p99"),
        processes=12,
    ),
    "bulk-load": Scenario(
        "8 `batch_writer`s, 500 writes/s", lambda db, _: provision(db, write=500), bulk_load, ("stored", "refused")
    ),
    "batch-get": Scenario("100-key reads, 200 units/s", fill, batch_get, ("failed", "rows missing")),
    "hot-key": Scenario(
        "other keys, beside a hot one", lambda db, _: db.capacity("bench", per_key=50), hot_key, ("refused", "p99")
    ),
    "stalls": Scenario(
        "2% of reads stall for 5 s",
        lambda db, _: db.delay(5, chance=0.02),
        lambda driver: driver.arrivals(driver.get, 50),
        ("failed", "p99"),
    ),
    "slow": Scenario(
        "replies turn slow, 0.5 s",
        lambda db, _: db.delay(0.5, after=100, times=None),
        lambda driver: driver.arrivals(driver.get, 40),
        ("failed", "p99"),
    ),
    "blip": Scenario(
        "a 5 s outage, 50 reads/s", blip, lambda driver: driver.arrivals(driver.get, 50), ("failed", "requests", "p99")
    ),
    "lost-replies": Scenario(
        "1,000 counters, 5% of replies lost",
        lambda db, _: db.lose_reply(chance=0.05),
        lambda driver: driver.closed_loop(driver.add, range(1000), 4),
        ("counted twice", "failed"),
    ),
    "noise": Scenario(
        "8 threads, 10% throttled at random",
        lambda db, _: db.throttle(chance=0.1),
        lambda driver: driver.for_a_while(driver.put, 8),
        ("stored", "p99"),
    ),
}
