"""The outage gates of one host and account: one for each table that fails, and one for the host itself."""

import math
from collections.abc import Hashable

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.gate import Gate
from dynamo_retry.flow.messages import Outage
from dynamo_retry.policy.classification import Failure, Kind
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules, Urgency

# Calls that wait for one failing table tie up the threads that the healthy tables need.
_PATIENCE_BESIDE_HEALTHY_TABLES = 3.0
# The retries of one failing key can make a long row of failures between two healthy calls. That is no outage.
_GRACE_AFTER_AN_ANSWER = 1.0
_HOST = None


class Gates:
    """A request that names several tables has a gate for that combination, since any of them may be the cause."""

    def __init__(self) -> None:
        self.by_tables: Bounded[tuple[str, ...] | None, Gate] = Bounded()
        self._reopened_at: Bounded[tuple[str, ...] | None, float] = Bounded()

    def concern(self, request: Request) -> bool:
        """Needs no lock."""
        return request.tables in self.by_tables or _HOST in self.by_tables

    def of(self, request: Request, now: float) -> list[Gate]:
        gates = [gate for key in (_HOST, request.tables) if (gate := self.by_tables.get(key))]
        for gate in gates:
            gate.forget_if_quiet(now)
        return gates

    def answered(self, request: Request, now: float) -> list[Outage]:
        return self._reopen(_HOST, now) + self._reopen(request.tables, now)

    def failed(self, request: Request, rules: Rules, failure: Failure, call: int, now: float) -> list[Outage]:
        """Only what never reached the host counts against it. A reply or a reset may be one table's trouble."""
        key = _HOST if failure.kind is Kind.UNREACHABLE else request.tables
        ended = self._reopen(_HOST, now) if failure.response else []
        if key not in self.by_tables:
            self.by_tables[key] = Gate(None if key is None else ", ".join(map(short_name, key)))
        gate, not_before = self.by_tables[key], self._reopened_at.get(key, -math.inf) + _GRACE_AFTER_AN_ANSWER
        started = gate.failed(call, sort_of(request, rules, gate), failure.code, not_before, now)
        return [*ended, started] if started else ended

    def futile_at(self, gate: Gate, request: Request, rules: Rules, answered_at: float) -> float:
        """From when a call should no longer wait for this outage to end. `answered_at` is any table's last success."""
        patience = rules.deadline
        others_answer = answered_at > gate.since + _PATIENCE_BESIDE_HEALTHY_TABLES / 2
        if others_answer and not rules.hard and rules.urgency is not Urgency.BACKGROUND:
            patience = max(_PATIENCE_BESIDE_HEALTHY_TABLES, rules.stock.transient_seconds)
        return gate.since + patience if gate.down and gate.has_failed(sort_of(request, rules, gate)) else math.inf

    def _reopen(self, key: tuple[str, ...] | None, now: float) -> list[Outage]:
        if not (gate := self.by_tables.get(key)):
            return []
        ended, self._reopened_at[key] = gate.answered(now), now
        if gate.is_idle:
            del self.by_tables[key]
        return [ended] if ended else []


def sort_of(request: Request, rules: Rules, gate: Gate) -> Hashable:
    """Requests of one sort are taken to fail together. A host that cannot be reached fails them all."""
    return None if gate.table is None else (request.row, rules.risks_unknown_outcome(request))
