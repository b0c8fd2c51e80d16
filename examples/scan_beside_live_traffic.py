"""A parallel scan that rewrites every item, beside live writes, with and without `profile="background"`.

The live service has a client of its own and no plugin, as another program would. So it cannot go first in the job's
queue: the job has to leave it room.
"""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from botocore.config import Config
from botocore.exceptions import ClientError

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

ROWS, SEGMENTS, CAPACITY, LIVE_RATE = 1000, 4, 200, 60


def rewrite(table, segment):
    """One segment of the job. Throttles and partial batches need no code here."""
    page = {"Segment": segment, "TotalSegments": SEGMENTS, "Limit": 50}
    with table.batch_writer() as writer:
        while True:
            reply = table.scan(**page)
            for item in reply["Items"]:
                writer.put_item(Item={**item, "schema": 2})
            if "LastEvaluatedKey" not in reply:
                return
            page["ExclusiveStartKey"] = reply["LastEvaluatedKey"]


def serve(table, stop):
    """Writes arrive until `stop` is set. Returns how long each took."""

    def request():
        start = time.monotonic()
        try:
            table.put_item(Item={"pk": "live", "schema": 2})
        except ClientError:
            return float("inf")
        return time.monotonic() - start

    with ThreadPoolExecutor(50) as pool:
        requests = [pool.submit(request) for _ in range(60 * LIVE_RATE) if not stop.wait(1 / LIVE_RATE)]
    return sorted(each.result() for each in requests)


def migrate(profile):
    with FakeDynamoDB(record=False) as db:
        db.create_table("orders")
        job = db.resource().Table("orders")
        with job.batch_writer() as writer:
            for number in range(ROWS):
                writer.put_item(Item={"pk": str(number), "schema": 1})
        db.capacity("orders", read=CAPACITY, write=CAPACITY, burst=300, banked=1)
        db.latency = 0.005
        service = db.resource(config=Config(retries={"mode": "standard"})).Table("orders")

        retries, stop, start = dynamo_retry.register(job, profile=profile), threading.Event(), time.monotonic()
        with ThreadPoolExecutor(SEGMENTS + 1) as pool:
            live = pool.submit(serve, service, stop)
            try:
                list(pool.map(lambda segment: rewrite(job, segment), range(SEGMENTS)))
            finally:
                stop.set()
            seconds = time.monotonic() - start

        times, units = live.result(), retries.stats().total.units
        slow, p99 = sum(each > 0.05 for each in times), 1000 * times[int(0.99 * len(times))]
        print(f"profile={profile}: the job took {seconds:.1f} s, and paced {units:.0f} capacity units")
        print(f"  live writes: p99 {p99:.0f} ms; {slow} of {len(times)} took over 50 ms")
        assert all(item["schema"] == 2 for item in db.items("orders"))


logging.getLogger("dynamo_retry").setLevel(logging.ERROR)
migrate("default")
migrate("background")
