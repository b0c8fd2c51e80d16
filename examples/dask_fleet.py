"""Dask's worker processes load one table. Each has its own `register()`; they share its capacity with no server."""

import logging
import os
from collections import Counter

import boto3
from distributed import Client, LocalCluster, get_worker

import dynamo_retry

WORKERS, ROWS, CHUNK = 3, 360, 5
CAPACITY = 90  # write units a second


def connect(environ, dask_worker):
    """Once in each process, so that what one task learns about the table paces the next."""
    os.environ.update(environ)  # only to reach the fake
    logging.getLogger("dynamo_retry").setLevel(logging.ERROR)  # throttling is expected here
    session = boto3.Session()
    dask_worker.retries = dynamo_retry.register(session)
    dask_worker.table = session.resource("dynamodb").Table("orders")


def load(first):
    for row in range(first, first + CHUNK):
        get_worker().table.put_item(Item={"pk": str(row), "worker": get_worker().name})


def main():
    from dynamo_retry.testing import FakeDynamoDB  # here, so that the workers need not import moto

    # Even with no dashboard the scheduler serves HTTP, so it is given a free loopback port.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        FakeDynamoDB(http=True) as db,
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **local) as cluster,
        Client(cluster) as dask,
    ):
        db.create_table("orders", write=CAPACITY, burst=0.5)
        dask.run(connect, db.environ | {"no_proxy": "127.0.0.1"})
        dask.gather(dask.map(load, range(0, ROWS, CHUNK)))
        totals = dask.run(lambda dask_worker: (dask_worker.name, dask_worker.retries.stats().total))
        totals = dict(sorted(totals.values()))

    stored = [request for request in db.requests if request.outcome == "ok"]
    rows = Counter((int(each.at - stored[0].at), int(each.body["Item"]["worker"]["N"])) for each in stored)
    print(f"Rows stored by each worker, in a table that takes {CAPACITY} a second after a short burst:")
    for second in sorted({second for second, _ in rows}):
        shares = [rows[second, worker] for worker in totals]
        print(f"  second {second}: {' + '.join(f'{share:3}' for share in shares)} = {sum(shares):3}")
    for worker, total in totals.items():
        print(f"worker {worker}: {total.calls} rows, {total.throttles} throttles, {total.waited:.1f} s of waiting")
    print(f"{db.counts.refused / db.counts.offered:.0%} of the requests were refused")

    assert len(db.items("orders")) == db.counts.write_units == ROWS  # every row, and each once
    assert [bool(total.calls) for total in totals.values()] == [True] * WORKERS
    assert sum(total.throttles for total in totals.values()) == db.counts.refused < ROWS / 2


if __name__ == "__main__":  # the workers import this file
    main()
