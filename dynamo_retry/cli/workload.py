"""The demo's workload. Each run gets the same calls, the same faults and a fresh server, and is measured alike."""

import math
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from dynamo_retry import OutcomeUnknown, Registration, register
from dynamo_retry.telemetry.stats import Stats
from dynamo_retry.testing import FakeDynamoDB

CAPACITY, THREADS = 100, 32
_NETWORK_SECONDS = 0.005
_ORDERS_FOR_A_COUNTER, _COUNTERS_FOR_A_LOSS = 10, 10

Timed = tuple[str, float]  # how a call ended, and after how long


class Workload:
    def __init__(self, seconds: float) -> None:
        self.counters = math.ceil(CAPACITY * seconds / _ORDERS_FOR_A_COUNTER)
        self.orders = self.counters * _ORDERS_FOR_A_COUNTER
        self.lost = math.ceil(self.counters / _COUNTERS_FOR_A_LOSS)
        self._burst = min(1.0, seconds / 10)  # or a short run would never be throttled

    def measure(self, name: str, *, plugin: bool) -> tuple[dict[str, str], Stats | None]:
        """The figures by label, and the plugin's own account."""
        with FakeDynamoDB(http=True, record=False) as db:
            db.create_table("orders", write=CAPACITY, burst=self._burst)
            db.create_table("counters")
            db.latency = _NETWORK_SECONDS
            for _ in range(self.lost):
                db.lose_reply(table="counters", after=self.counters // self.lost - 1)
            with closing(db.client(config=Config(max_pool_connections=THREADS))) as client:
                registration = register(client) if plugin else None
                started = time.monotonic()
                results = self._drive(name, db, self._calls(client), registration)
                elapsed = time.monotonic() - started
                return self._figures(db, results, elapsed), registration.stats() if registration else None

    def _calls(self, client: Any) -> list[Callable[[], object]]:
        add = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
        calls: list[Callable[[], object]] = []
        for number in range(self.orders):
            key = {"pk": {"S": str(number)}}
            calls.append(partial(client.put_item, TableName="orders", Item=key))
            if not number % _ORDERS_FOR_A_COUNTER:
                calls.append(partial(client.update_item, TableName="counters", Key=key, **add))
        return calls

    def _drive(
        self, name: str, db: FakeDynamoDB, calls: list[Callable[[], object]], plugin: Registration | None
    ) -> list[Timed]:
        pool, started = ThreadPoolExecutor(THREADS), time.monotonic()
        try:
            futures = [pool.submit(_timed, call) for call in calls]
            while True:
                done, pending = wait(futures, timeout=1)
                bar = "#" * (20 * len(done) // len(calls))
                counts = f"{len(done):>4} of {len(calls)} calls, {db.counts.refused:>4} refused"
                counts += "".join(f", pace {pace.rate:.0f}/s" for pace in (plugin.stats().paces if plugin else ()))
                print(f"{name:<13}{time.monotonic() - started:5.1f} s  [{bar:<20}] {counts}", flush=True)
                if not pending:
                    return [future.result() for future in futures]
        except BaseException:
            db.capacity("orders")  # on Ctrl-C, let the calls under way finish at once
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _figures(self, db: FakeDynamoDB, results: list[Timed], elapsed: float) -> dict[str, str]:
        endings, times = Counter(ending for ending, _ in results), sorted(seconds for _, seconds in results)
        return {
            f"orders stored, of {self.orders}": f"{len(db.items('orders')):,}",
            "calls failed": f"{endings['failed']:,}",
            "counted twice": f"{sum(item['n'] > 1 for item in db.items('counters')):,}",
            "raised OutcomeUnknown": f"{endings['unknown']:,}",
            "requests sent": f"{db.counts.requests:,}",
            "requests refused": f"{db.counts.refused:,}",
            **{
                f"latency, {label}": f"{1000 * times[math.ceil(share * len(times)) - 1]:,.0f} ms"
                for label, share in (("median", 0.5), ("p99", 0.99), ("worst", 1))
            },
            "time taken": f"{elapsed:.1f} s",
        }


def _timed(call: Callable[[], object]) -> Timed:
    started, ending = time.monotonic(), "succeeded"
    try:
        call()
    except OutcomeUnknown:
        ending = "unknown"
    except (ClientError, BotoCoreError):
        ending = "failed"
    return ending, time.monotonic() - started
