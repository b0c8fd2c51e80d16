"""The plugin beside boto3's retry modes and a tenacity loop: real time, real sockets, real processes."""

import argparse
import logging
import multiprocessing
from collections.abc import Callable
from typing import Any, NamedTuple

from contenders import CONFIGS, connect
from isolation import isolate
from scenarios import SCENARIOS, Driver, Sample

from dynamo_retry.testing import FakeDynamoDB


class Result(NamedTuple):
    samples: list[Sample]
    items: list[dict[str, Any]]
    requests: int
    refused: float

    def percentile(self, share: float) -> str:
        latencies = sorted(sample.latency for sample in self.samples)
        return f"{1000 * latencies[int(share * len(latencies))]:,.0f} ms"


FIGURES: dict[str, Callable[[Result], str]] = {
    "failed": lambda result: f"{sum(sample.failed for sample in result.samples):,}",
    "seconds": lambda result: f"{max(sample.ended for sample in result.samples):.1f}",
    "refused": lambda result: f"{result.refused:.1%}",
    "median": lambda result: result.percentile(0.5),
    "p99": lambda result: result.percentile(0.99),
    "stored": lambda result: f"{len(result.items):,}",
    "rows missing": lambda result: f"{sum(sample.missing for sample in result.samples):,}",
    "requests": lambda result: f"{result.requests / len(result.samples):.2f} a call",
    "counted twice": lambda result: str(sum(item["n"] > 1 for item in result.items)),
}


def client_process(name: str, contender: str, url: str, seconds: int, number: int, barrier: Any, results: Any) -> None:
    logging.disable(logging.WARNING)
    resource, retrying = connect(contender, url)
    barrier.wait(60)  # all are ready
    barrier.wait(60)  # and so is the table
    driver = Driver(resource, retrying, seconds, number)
    SCENARIOS[name].drive(driver)
    results.put(driver.samples)


def run(name: str, contender: str, seconds: int) -> Result:
    scenario, context = SCENARIOS[name], multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(scenario.processes + 1), context.Queue()
    with FakeDynamoDB(http=True, record=False) as db:
        db.create_table("bench")
        for number in range(scenario.processes):
            arguments = name, contender, db.endpoint_url, seconds, number, barrier, results
            context.Process(target=client_process, args=arguments, daemon=True).start()
        barrier.wait(60)
        scenario.prepare(db, seconds)
        db.latency, before = 0.005, db.counts
        barrier.wait(60)
        samples = [sample for _ in range(scenario.processes) for sample in results.get(timeout=10 * seconds + 120)]
        counts = db.counts
        refused = counts.refused / max(1, counts.offered - before.offered)
        return Result(samples, db.items("bench"), counts.requests - before.requests, refused)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"any of: {', '.join(SCENARIOS)}")
    parser.add_argument("--seconds", type=int, default=20, help="the size of a run, as the time it should take")
    parser.add_argument("--chart", metavar="FILE", help="draw the saturate scenario")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    isolate()
    print(f"| Scenario | Figure | {' | '.join(CONFIGS)} |\n|---|---|{'--:|' * len(CONFIGS)}")
    for name in args.scenarios or SCENARIOS:
        results = {contender: run(name, contender, args.seconds) for contender in CONFIGS}
        for line, figure in enumerate(SCENARIOS[name].figures):
            cells = " | ".join(map(FIGURES[figure], results.values()))
            print(f"| {'' if line else SCENARIOS[name].title} | {figure} | {cells} |", flush=True)
        if name == "saturate" and args.chart:
            from chart import draw  # only this needs matplotlib

            draw({contender: result.samples for contender, result in results.items()}, args.chart)


if __name__ == "__main__":
    main()
