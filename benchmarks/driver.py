"""The loads that one client process can put on the table."""

import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

Job = Callable[[int], int | None]  # is given the call's number, and may return how many rows its reply lacked

_MOST_CALLS = 100_000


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

    def untimed(self) -> "Driver":
        """The same client, for calls that the figures leave out."""
        return Driver(self.resource, self.retrying, self.seconds, self.process)

    def timed(self, job: Job, number: int) -> None:
        start, failed, missing = time.monotonic(), False, None
        try:
            missing = self.retrying(job)(number)
        except (BotoCoreError, ClientError):
            failed = True
        now = time.monotonic()
        self.samples.append(Sample(now - self.start, now - start, failed, missing or 0))

    def closed_loop(self, job: Job, numbers: Iterable[int], threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda number: self.timed(job, number), numbers))

    def for_a_while(self, job: Job, threads: int, pause: float = 0.0) -> None:
        def loop(thread: int) -> None:
            for number in range(thread, _MOST_CALLS, threads):
                if time.monotonic() - self.start < self.seconds:
                    self.timed(job, number)
                    time.sleep(pause)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(loop, range(threads)))

    def arrivals(self, job: Job, *rates: float, spell: float = 4.0) -> None:
        """Calls keep arriving at random, whatever became of earlier ones. Several rates take turns, a spell each."""
        chance, at = random.Random(self.process), 0.0
        with ThreadPoolExecutor(400) as pool:
            for number in range(_MOST_CALLS):
                if at >= self.seconds:
                    break
                time.sleep(max(0, self.start + at - time.monotonic()))
                pool.submit(self.timed, job, number)
                at += chance.expovariate(rates[int(at / spell) % len(rates)])

    def put(self, number: int, **attributes: str) -> None:
        self.table.put_item(Item={"pk": f"{self.process}-{number}", "text": "x" * 200, **attributes})

    def get(self, number: int) -> None:
        self.table.get_item(Key={"pk": f"0-{number}"})

    def add(self, key: object) -> None:
        self.table.update_item(Key={"pk": str(key)}, UpdateExpression="ADD n :1", ExpressionAttributeValues={":1": 1})

    def load(self, rate: int, writers: int) -> None:
        """As many items as `rate` a second would store in the run's time."""

        def write(part: int) -> None:
            with self.table.batch_writer() as writer:
                for number in range(part, rate * self.seconds, writers):
                    writer.put_item(Item={"pk": str(number), "text": "x" * 200})

        self.closed_loop(write, range(writers), writers)
