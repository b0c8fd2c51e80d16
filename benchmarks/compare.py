"""The plugin beside boto3's retry modes and a tenacity loop: real time, real sockets, real processes."""

import argparse
import gc
import logging
import multiprocessing
from typing import Any

from contenders import CONFIGS, NO_RETRIES, connect
from driver import Driver
from figures import FIGURES, Result
from isolation import isolate
from scenarios import SCENARIOS

from dynamo_retry.testing import FakeDynamoDB

CHARTED = ("saturate", "bursts")


def client_process(name: str, contender: str, url: str, seconds: int, number: int, barrier: Any, results: Any) -> None:
    logging.disable(logging.WARNING)
    scenario = SCENARIOS[name]
    resource, retrying = connect(contender, url, scenario.settings)
    resource.meta.client.list_tables()  # a client's first call is slow
    barrier.wait(60)  # all are ready
    barrier.wait(60)  # and so is the table
    driver = Driver(resource, retrying, seconds, number)
    (scenario.neighbour if contender == NO_RETRIES else scenario.drive)(driver)
    results.put((contender, driver.samples))


def run(name: str, contender: str, seconds: int, seed: int) -> Result:
    gc.collect()
    scenario, context = SCENARIOS[name], multiprocessing.get_context("spawn")
    clients = [contender] * scenario.processes + [NO_RETRIES] * bool(scenario.neighbour)
    barrier, results = context.Barrier(len(clients) + 1), context.Queue()
    with FakeDynamoDB(http=True, seed=seed) as db:
        db.create_table("bench", indexes={"by-day": "day"})
        for number, client in enumerate(clients):
            arguments = name, client, db.endpoint_url, seconds, number, barrier, results
            context.Process(target=client_process, args=arguments, daemon=True).start()
        barrier.wait(60)
        db.latency = 0.005
        scenario.prepare(db, seconds)
        result = Result([], [], db, db.counts)
        barrier.wait(60)
        for _ in clients:
            client, samples = results.get(timeout=10 * seconds + 120)
            (result.neighbours if client == NO_RETRIES else result.samples).extend(samples)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"any of: {', '.join(SCENARIOS)}")
    parser.add_argument("--seconds", type=int, default=12, help="the size of a run, as the time it should take")
    parser.add_argument("--repeats", type=int, default=3, help="the runs of a scenario whose figures are noisy")
    parser.add_argument("--contenders", nargs="+", choices=list(CONFIGS), default=list(CONFIGS), metavar="NAME")
    parser.add_argument("--chart", metavar="FILE", help=f"draw {' and '.join(CHARTED)}")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    isolate()
    gc.disable()  # the fake runs in this process, and a collection would stall every reply; `run` collects instead
    print(f"| Scenario | Figure | {' | '.join(args.contenders)} |\n|---|---|{'--:|' * len(args.contenders)}")
    charted = {}
    for name in args.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        seeds = range(args.repeats if scenario.noisy else 1)
        results = {each: [run(name, each, args.seconds, seed) for seed in seeds] for each in args.contenders}
        for line, figure in enumerate(scenario.figures):
            cells = " | ".join(map(FIGURES[figure].of, results.values()))
            print(f"| {'' if line else scenario.title} | {figure} | {cells} |", flush=True)
        if name in CHARTED:
            charted[name] = {contender: runs[0].samples for contender, runs in results.items()}
    if args.chart and charted:
        from chart import draw  # only this needs matplotlib

        draw(charted, args.chart)


if __name__ == "__main__":
    main()
