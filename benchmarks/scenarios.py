"""Each scenario sets up the fake, drives it from client processes, and names the figures that matter."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from driver import Driver

from dynamo_retry.testing import FakeDynamoDB


class Scenario(NamedTuple):
    title: str
    prepare: Callable[[FakeDynamoDB, int], object]
    drive: Callable[[Driver], object]
    figures: tuple[str, ...]
    processes: int = 1
    neighbour: Callable[[Driver], object] | None = None  # another program, which neither paces nor retries
    settings: Mapping[str, Any] = {}  # the plugin's
    noisy: bool = False  # so it is run several times


def provisioned(**capacity: Any) -> Callable[[FakeDynamoDB, int], None]:
    """Starts with one second's capacity in the bucket, and banks up to 300 s of it, as DynamoDB does."""
    return lambda db, _: db.capacity("bench", burst=300, banked=1, **capacity)


def with_tail(seconds: float = 0.0, chance: float = 0.0) -> Callable[[FakeDynamoDB, int], None]:
    """So many replies are that much later. The rest take 4 to 9 ms, 5 on average: an assumption, not AWS's figures."""

    def prepare(db: FakeDynamoDB, _: int) -> None:
        db.latency = 0.004
        for later, share in ((seconds, chance), (0.005, 0.01), (0.0025, 0.1), (0.001, 0.5)):
            if share:
                db.delay(later, chance=share)

    return prepare


def after(seconds: float, action: Callable[..., object], *arguments: object) -> None:
    threading.Timer(seconds, action, arguments).start()


def beside(driver: Driver, untimed: Callable[[Driver], object], job: Callable[[int], None], rate: int) -> None:
    """Calls arrive while the same client is busy with something else."""
    thread = threading.Thread(target=untimed, args=[driver.untimed()])
    thread.start()
    driver.arrivals(job, rate)
    thread.join()


def fill(db: FakeDynamoDB, seconds: int) -> None:
    with db.resource().Table("bench").batch_writer() as writer:
        for number in range(1000):
            writer.put_item(Item={"pk": str(number)})
    provisioned(read=200)(db, seconds)


def batch_get(driver: Driver) -> None:
    def read(number: int) -> int:
        keys = [{"pk": str(number % 10 * 100 + n)} for n in range(100)]
        return 100 - len(driver.resource.batch_get_item(RequestItems={"bench": {"Keys": keys}})["Responses"]["bench"])

    driver.closed_loop(read, range(4 * driver.seconds), 8)


def hammer_one_key(driver: Driver) -> None:
    driver.closed_loop(lambda _: driver.add("hot"), range(50 * driver.seconds), 16)


def pages(driver: Driver) -> None:
    def page(_: int) -> None:
        for number in range(20):
            driver.get(number)

    driver.for_a_while(page, 2)


def turn_slow(db: FakeDynamoDB, seconds: int) -> None:
    for quarter, latency in enumerate((0.5, 6, 12), 1):
        after(quarter * seconds / 4, setattr, db, "latency", latency)


def lose_packets(db: FakeDynamoDB, seconds: int) -> None:
    after(seconds / 10, db.drop_packets, 5)


def overwrite(driver: Driver) -> None:
    driver.for_a_while(lambda number: driver.put(0, version=f"{number:06}"), 1, pause=0.05)


def reads(rate: int) -> Callable[[Driver], None]:
    return lambda driver: driver.arrivals(driver.get, rate)


def puts(*rates: int) -> Callable[[Driver], None]:
    return lambda driver: driver.arrivals(driver.put, *rates)


THROTTLING = {
    "saturate": Scenario(
        "32 threads, 100 writes/s",
        provisioned(write=100),
        lambda driver: driver.closed_loop(driver.put, range(100 * driver.seconds), 32),
        ("failed", "seconds", "refused", "median", "p99"),
    ),
    "fleet": Scenario(
        "12 processes of 2 threads, 100 writes/s",
        provisioned(write=100),
        lambda driver: driver.for_a_while(driver.put, 2),
        ("failed", "stored", "refused", "p99"),
        processes=12,
        noisy=True,
    ),
    "bulk-load": Scenario(
        "8 `batch_writer`s, 500 writes/s",
        provisioned(write=500),
        lambda driver: driver.load(500, 8),
        ("stored", "refused"),
    ),
    "batch-get": Scenario("100-key reads, 200 units/s", fill, batch_get, ("failed", "rows missing")),
    "hot-key": Scenario(
        "other keys, beside a hot one",
        lambda db, _: db.capacity("bench", per_key=50),
        lambda driver: beside(driver, hammer_one_key, driver.add, 30),
        ("refused", "p99"),
    ),
    "hot-index": Scenario(
        "16 threads, one index partition of 100 writes/s",
        lambda db, _: db.capacity("bench", index="by-day", per_key=100),
        lambda driver: driver.closed_loop(partial(driver.put, day="today"), range(100 * driver.seconds), 16),
        ("failed", "seconds", "p99"),
    ),
    "noise": Scenario(
        "8 threads, 10% throttled at random",
        lambda db, _: db.throttle(chance=0.1),
        lambda driver: driver.for_a_while(driver.put, 8),
        ("stored", "p99"),
        noisy=True,
    ),
    "routers": Scenario(
        "95 writes/s arrive, of 100 behind 16 routers",
        provisioned(write=100, routers=16),
        puts(95),
        ("failed", "p99"),
        noisy=True,
    ),
}
SHARING = {
    "neighbour": Scenario(
        "30 writes/s of 100, beside a neighbour's 120",
        provisioned(write=100),
        puts(30),
        ("failed", "p99"),
        neighbour=puts(120),
        noisy=True,
    ),
    "bursts": Scenario(
        "the same, beside 4 s bursts of 250",
        provisioned(write=100),
        puts(30),
        ("failed", "p99"),
        neighbour=puts(250, 10),
        noisy=True,
    ),
    "live": Scenario(
        "20 live writes/s, beside their own process's bulk load",
        provisioned(write=200),
        lambda driver: beside(driver, lambda job: job.load(180, 8), driver.put, 20),
        ("failed", "p99", "stored"),
        noisy=True,
    ),
    "background": Scenario(
        "a bulk load (`PROFILE=background`), beside a neighbour's 50 writes/s",
        provisioned(write=200),
        lambda driver: driver.load(150, 8),
        ("neighbour refused", "stored", "seconds"),
        neighbour=puts(50),
        settings={"profile": "background"},
    ),
}
FAULTS = {
    "healthy": Scenario("nothing is wrong, 100 reads/s", with_tail(), reads(100), ("requests", "p99")),
    "stalls": Scenario("2% of reads stall for 5 s", with_tail(5, 0.02), reads(50), ("failed", "requests", "p99")),
    "pages": Scenario("pages of 20 reads; 2% of reads take 50 ms", with_tail(0.045, 0.02), pages, ("p99",), noisy=True),
    "slow": Scenario("replies turn slow: 0.5 s, 6 s, 12 s", turn_slow, reads(20), ("failed", "requests", "p99")),
    "dead-read": Scenario(
        "a connection loses every packet for 5 s: reads",
        lose_packets,
        lambda driver: driver.for_a_while(driver.get, 1, pause=0.05),
        ("worst",),
    ),
    "dead-put": Scenario("the same: puts", lose_packets, overwrite, ("worst", "landed late")),
    "blip": Scenario(
        "a 5 s outage, 50 reads/s",
        lambda db, seconds: after(seconds / 4, db.outage, 5),
        reads(50),
        ("failed", "requests", "p99"),
    ),
    "lost-replies": Scenario(
        "1,000 counters, 5% of replies lost",
        lambda db, _: db.lose_reply(chance=0.05),
        lambda driver: driver.closed_loop(driver.add, range(1000), 4),
        ("counted twice", "failed"),
    ),
}
SCENARIOS = THROTTLING | SHARING | FAULTS
