"""Running totals, by table, index, operation and throttling reason."""

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.messages import Pace
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.reasons import KNOWN_REASONS, ThrottlingReason
from dynamo_retry.telemetry.records import CallRecord, Finding, OutageRecord

OTHER = "(other)"
NO_REASON = "(no reason given)"
LIMITS = "LIMITS"
_MOST_ROWS = 1000

Row = tuple[str, str | None, str]  # table, index, operation
# Is given a copy of everything that is counted: which of the members of `Stats`, its key there, and what to add.
Mirror = Callable[[str, tuple[str | None, ...], Sequence[float]], None]
Name = TypeVar("Name")


class Counts(NamedTuple):
    """What some calls came to. docs/telemetry.md says what each count means."""

    calls: int = 0
    attempts: int = 0
    throttles: int = 0
    waited: float = 0.0
    gave_up: int = 0
    unknown: int = 0
    recovered: int = 0
    entries_finished: int = 0
    withheld: int = 0
    hedges: int = 0
    hedges_won: int = 0
    double_writes: int = 0
    false_conditions: int = 0
    unfinished_batches: int = 0
    unretried_conflicts: int = 0
    throttle_failures: int = 0
    items: int = 0
    units: float = 0.0

    @property
    def had_trouble(self) -> bool:
        return self != Counts(self.calls, self.calls, items=self.items, units=self.units)

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


# The counts of what the plugin gained, or under ENABLED=observe would have.
EFFECTS = ("recovered", "entries_finished", "withheld", "hedges", "hedges_won", *(each.value for each in Finding))


class Outages(NamedTuple):
    """Those of one table and error code."""

    started: int = 0
    ended: int = 0
    seconds: float = 0.0  # of those that have ended


class Stats(NamedTuple):
    """A snapshot. `causes` is by (table or table/index, reason), and `outages` by (table or None, code)."""

    rows: Mapping[Row, Counts]
    causes: Mapping[tuple[str, str], Counts]
    paces: tuple[Pace, ...] = ()
    outages: Mapping[tuple[str | None, str], Outages] = {}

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
    return Counts(
        1,
        record.attempts,
        record.throttles,
        record.waited,
        int(record.gave_up),
        int(record.outcome_unknown),
        recovered=int(record.attempts > 1 and record.stopped is None),
        entries_finished=record.entries_finished,
        withheld=int(record.stopped == Stop.UNSAFE),
        hedges=record.hedges,
        hedges_won=record.hedges_won,
        **dict.fromkeys((finding.value for finding in record.findings), 1),
    )


class Tally:
    """The totals of one registration."""

    def __init__(self, mirror: Mirror | None) -> None:
        self._mirror = mirror
        self._lock = threading.RLock()  # a signal handler or a finalizer may make a call of its own
        self._healthy: dict[Row, int] = {}
        self._rows: defaultdict[Row, Counts] = defaultdict(Counts)
        self._causes: defaultdict[tuple[str, str], Counts] = defaultdict(Counts)
        self._outages: Bounded[tuple[str | None, str], Outages] = Bounded(_MOST_ROWS)

    def healthy(self, row: Row) -> None:
        try:
            self._healthy[row] += 1  # no thread switch can fall inside this, so it needs no lock
        except KeyError:
            with self._lock:
                row = self._admit(row)
                self._healthy[row] += 1
        if self._mirror:
            self._mirror("rows", row, (1, 1))

    def paced(self, row: Row, items: int, units: float) -> None:
        """As each reply comes, so that a long call shows its progress."""
        self._add(row, Counts(items=items, units=units))

    def troubled(self, record: CallRecord) -> Row:
        """Returns the row that it was counted in, which metrics use so that their cardinality is bounded too."""
        counts, throttled = counts_of(record), record.throttles or record.kind is Kind.THROTTLE
        reasons = list(record.reasons) or ([ThrottlingReason(NO_REASON)] if throttled else [])
        with self._lock:
            causes = {self._cause(record, reason) for reason in reasons + [ThrottlingReason(LIMITS)] * record.limited}
            for cause in causes:
                self._causes[cause] = self._causes[cause].plus(counts)
        if self._mirror:
            for cause in causes:
                self._mirror("causes", cause, counts)
        return self._add((record.table, record.index, record.operation), counts)

    def outage(self, record: OutageRecord) -> None:
        key, change = (record.table, record.code), Outages(1) if record.started else Outages(0, 1, record.seconds)
        with self._lock:
            self._outages[key] = Outages._make(map(operator.add, self._outages.get(key, Outages()), change))
        if self._mirror:
            self._mirror("outages", key, change)

    def snapshot(self, paces: tuple[Pace, ...]) -> Stats:
        with self._lock:
            rows = {row: Counts(n, n).plus(self._rows.get(row, Counts())) for row, n in self._healthy.items()}
            return Stats(rows, dict(self._causes), paces, dict(self._outages))

    def _add(self, row: Row, counts: Counts) -> Row:
        with self._lock:
            row = self._admit(row)
            self._rows[row] = self._rows[row].plus(counts)
        if self._mirror:
            self._mirror("rows", row, counts)
        return row

    def _admit(self, row: Row) -> Row:
        if row not in self._healthy and len(self._healthy) >= _MOST_ROWS:
            row = OTHER, None, row[2]
        self._healthy.setdefault(row, 0)
        return row

    def _cause(self, record: CallRecord, reason: ThrottlingReason) -> tuple[str, str]:
        names = (reason.table, reason.index) if reason.table else (record.table, record.index)
        cause = "/".join(filter(None, names)), reason.reason
        if cause in self._causes or len(self._causes) < _MOST_ROWS:
            return cause
        return OTHER, reason.reason if reason.reason in (*KNOWN_REASONS, NO_REASON, LIMITS) else OTHER
