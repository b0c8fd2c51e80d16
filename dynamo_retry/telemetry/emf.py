"""CloudWatch's embedded metric format, on stdout.

In Lambda each troubled call writes its line as it ends, so that a freeze loses nothing. Elsewhere a table and operation
get at most a line a second, and a timer writes what has added up since the last.
"""

import json
import math
import os
import sys
import threading
import time
from typing import NamedTuple

from dynamo_retry import clock
from dynamo_retry.bounded import Bounded
from dynamo_retry.telemetry.records import CallRecord, Record
from dynamo_retry.telemetry.stats import EFFECTS, Counts, Row, counts_of

_INTERVAL = 1.0
_ALWAYS = {
    "calls": "TroubledCalls",
    "attempts": "Attempts",
    "throttles": "Throttles",
    "waited": "Waited",
    "gave_up": "GaveUp",
    "unknown": "OutcomeUnknown",
}
# Each metric is billed, so these appear only when they are not zero.
_WHEN_PRESENT = {name: name.title().replace("_", "") for name in EFFECTS}


class _Series(NamedTuple):
    """What one line is about."""

    table: str
    operation: str
    observed: bool


class _Line(NamedTuple):
    """The sum of some calls, and the details of the last."""

    counts: Counts
    reasons: tuple[str, ...]
    last: CallRecord


class Exporter:
    """One registration's lines."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._written_at: Bounded[_Series, float] = Bounded(4096)
        self._held: dict[_Series, _Line] = {}
        self._timer: threading.Timer | None = None

    def export(self, record: Record, row: Row | None) -> None:
        if not (isinstance(record, CallRecord) and row):
            return
        series, now = _Series(row[0], record.operation, record.observed), clock.now()
        line = _Line(counts_of(record), tuple(each.reason for each in record.reasons), record)
        with self._lock:
            if held := self._held.get(series):
                reasons = tuple(dict.fromkeys(held.reasons + line.reasons))
                self._held[series] = _Line(held.counts.plus(line.counts), reasons, record)
            elif "AWS_LAMBDA_FUNCTION_NAME" in os.environ or self._is_due(series, now):
                self._write(series, line)
            else:
                self._held[series] = line
                self._flush_soon()

    def flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            while self._held:
                self._write(*self._held.popitem())

    def _is_due(self, series: _Series, now: float) -> bool:
        return now >= self._written_at.get(series, -math.inf) + _INTERVAL

    def _flush_soon(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(_INTERVAL, self._flush_those, [list(self._held)])
            self._timer.daemon = False  # so the process waits for it before it exits
            try:
                self._timer.start()
            except RuntimeError:  # it is exiting already
                self.flush()

    def _flush_those(self, waited: list[_Series]) -> None:
        """Those that were held for the timer's whole interval, and any other that is due."""
        with self._lock:
            self._timer, now = None, clock.now()
            for series in [each for each in self._held if each in waited or self._is_due(each, now)]:
                self._write(series, self._held.pop(series))
            if self._held:
                self._flush_soon()

    def _write(self, series: _Series, line: _Line) -> None:
        counts, last = line.counts._asdict(), line.last
        values = {metric: counts[name] for name, metric in _ALWAYS.items()}
        values |= {metric: counts[name] for name, metric in _WHEN_PRESENT.items() if counts[name]}
        directive = {
            "Namespace": "DynamoRetry/Observed" if series.observed else "DynamoRetry",
            "Dimensions": [["Table", "Operation"]],
            "Metrics": [{"Name": name, "Unit": "Seconds" if name == "Waited" else "Count"} for name in values],
        }
        document = {
            "_aws": {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [directive]},
            "Table": _dimension(series.table),
            "Operation": series.operation,
            **values,
            # For Logs Insights. They are no dimensions, so they are not billed.
            "Index": last.index,
            "Kind": last.kind,
            "Reasons": line.reasons,
            "Stopped": last.stopped,
        }
        self._written_at[series] = clock.now()
        sys.stdout.write(json.dumps(document) + "\n")  # one write, so that threads cannot interleave
        sys.stdout.flush()


def _dimension(name: str) -> str:
    """CloudWatch drops a line unless each one is printable ASCII, not blank, and at most 1,024 characters."""
    return name.encode("unicode_escape").decode().strip()[:1024] or "(none)"
