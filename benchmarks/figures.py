"""What is measured of one run, and how several runs' figures are written."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from driver import Sample

from dynamo_retry.testing import Counts, FakeDynamoDB


class Result(NamedTuple):
    samples: list[Sample]
    neighbours: list[Sample]
    db: FakeDynamoDB
    before: Counts  # what it took to prepare the table

    def milliseconds(self, share: float) -> float:
        latencies = sorted(sample.latency for sample in self.samples)
        return 1000 * latencies[min(int(share * len(latencies)), len(latencies) - 1)]

    def landed_late(self) -> int:
        """The puts that the table received after a later one."""
        versions = [each.body["Item"]["version"]["S"] for each in self.db.requests if each.operation == "PutItem"]
        return sum(own < latest for own, latest in zip(versions, itertools.accumulate(versions, max), strict=True))


class Figure(NamedTuple):
    measure: Callable[[Result], float]
    form: str = ",.0f"
    unit: str = ""

    def of(self, results: list[Result]) -> str:
        """One value, or the range."""
        values = list(map(self.measure, results))
        return " to ".join(dict.fromkeys(format(end(values), self.form) for end in (min, max))) + self.unit


FIGURES = {
    "failed": Figure(lambda r: sum(sample.failed for sample in r.samples)),
    "seconds": Figure(lambda r: max(sample.ended for sample in r.samples), ".1f"),
    "refused": Figure(lambda r: 100 * r.db.counts.refused / (r.db.counts.offered - r.before.offered), ".1f", "%"),
    "median": Figure(lambda r: r.milliseconds(0.5), unit=" ms"),
    "p99": Figure(lambda r: r.milliseconds(0.99), unit=" ms"),
    "worst": Figure(lambda r: r.milliseconds(1), unit=" ms"),
    "stored": Figure(lambda r: len(r.db.items("bench"))),
    "rows missing": Figure(lambda r: sum(sample.missing for sample in r.samples)),
    "requests": Figure(lambda r: (r.db.counts.requests - r.before.requests) / len(r.samples), ".3f", " a call"),
    "counted twice": Figure(lambda r: sum(item["n"] > 1 for item in r.db.items("bench"))),
    "landed late": Figure(Result.landed_late),
    "neighbour refused": Figure(lambda r: 100 * sum(s.failed for s in r.neighbours) / len(r.neighbours), ".1f", "%"),
}
