"""Running totals, by table, index, operation and throttling reason."""

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.reasons import KNOWN_REASONS, ThrottlingReason
from dynamo_retry.telemetry.records import CallRecord

OTHER = "(other)"
NO_REASON = "(no reason given)"
_MOST_ROWS = 1000

Name = TypeVar("Name")


class Counts(NamedTuple):
    calls: int = 0
    attempts: int = 0
    throttles: int = 0
    waited: float = 0.0
    gave_up: int = 0
    unknown: int = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


_HEALTHY = Counts(calls=1, attempts=1)


class Pace(NamedTuple):
    scope: str
    rate: float  # capacity units a second
    waiters: int
    learned: bool  # False for a ceiling from LIMITS


class Stats(NamedTuple):
    """A snapshot. `rows` is by (table, index, operation), and `causes` by (table or table/index, reason)."""

    rows: Mapping[tuple[str, str | None, str], Counts]
    causes: Mapping[tuple[str, str], Counts]
    paces: tuple[Pace, ...] = ()

    @property
    def total(self) -> Counts:
        return _summed(("", counts) for counts in self.rows.values()).get("", Counts())

    @property
    def tables(self) -> dict[str, Counts]:
        return _summed((table, counts) for (table, _, _), counts in self.rows.items() if table)

    @property
    def indexes(self) -> dict[str, Counts]:
        return _summed((f"{table}/{index}", counts) for (table, index, _), counts in self.rows.items() if index)

    @property
    def operations(self) -> dict[str, Counts]:
        return _summed((operation, counts) for (_, _, operation), counts in self.rows.items())

    @property
    def reasons(self) -> dict[str, Counts]:
        return _summed((reason, counts) for (_, reason), counts in self.causes.items())


def _summed(pairs: Iterable[tuple[Name, Counts]]) -> dict[Name, Counts]:
    totals: dict[Name, Counts] = {}
    for name, counts in pairs:
        totals[name] = totals.get(name, Counts()).plus(counts)
    return totals


def counts_of(record: CallRecord) -> Counts:
    return Counts(1, record.attempts, record.throttles, record.waited, int(record.gave_up), int(record.outcome_unknown))


def merged(entries: Iterable[tuple[Any, Sequence[Any]]]) -> Stats:
    """The sum of what several tallies copied out. A row's key has three parts, and a cause's two."""
    totals = _summed((key, Counts(*counts)) for key, counts in entries)
    rows = {key: counts for key, counts in totals.items() if len(key) == 3}
    return Stats(rows, {key: counts for key, counts in totals.items() if key not in rows})


class Tally:
    def __init__(self, copy_to: Callable[[tuple[str | None, ...], Counts], None] | None = None) -> None:
        self._copy_to = copy_to
        self._lock = threading.RLock()  # a signal handler or a finalizer may make a call of its own
        self._healthy: dict[tuple[str, str | None, str], int] = {}
        self._troubled: defaultdict[tuple[str, str | None, str], Counts] = defaultdict(Counts)
        self._causes: defaultdict[tuple[str, str], Counts] = defaultdict(Counts)

    def healthy(self, row: tuple[str, str | None, str]) -> None:
        try:
            self._healthy[row] += 1  # no thread switch can fall inside this, so it needs no lock
        except KeyError:
            with self._lock:
                row = self._admit(row)
                self._healthy[row] += 1
        if self._copy_to:
            self._copy_to(row, _HEALTHY)

    def troubled(self, record: CallRecord) -> tuple[str, str | None, str]:
        """Returns the row that it was counted in, which metrics use so that their cardinality is bounded too."""
        counts, throttled = counts_of(record), record.throttles or record.kind is Kind.THROTTLE
        with self._lock:
            row = self._admit((record.table, record.index, record.operation))
            self._troubled[row] = self._troubled[row].plus(counts)
            causes = set()  # a call counts once in each
            for reason in record.reasons or ([ThrottlingReason(NO_REASON)] if throttled else []):
                names = (reason.table, reason.index) if reason.table else (record.table, record.index)
                cause = "/".join(filter(None, names)), reason.reason
                if cause not in self._causes and len(self._causes) >= _MOST_ROWS:
                    cause = OTHER, reason.reason if reason.reason in (*KNOWN_REASONS, NO_REASON) else OTHER
                if cause not in causes:
                    causes.add(cause)
                    self._causes[cause] = self._causes[cause].plus(counts)
        if self._copy_to:
            for key in (row, *causes):
                self._copy_to(key, counts)
        return row

    def snapshot(self, paces: tuple[Pace, ...]) -> Stats:
        with self._lock:
            rows = {row: Counts(n, n).plus(self._troubled.get(row, Counts())) for row, n in self._healthy.items()}
            return Stats(rows, dict(self._causes), paces)

    def _admit(self, row: tuple[str, str | None, str]) -> tuple[str, str | None, str]:
        if row not in self._healthy and len(self._healthy) >= _MOST_ROWS:
            row = OTHER, None, row[2]
        self._healthy.setdefault(row, 0)
        return row
