"""The pacers of one endpoint. One exists only for a scope that was throttled, and only until it has recovered."""

import math
from collections.abc import Iterable, Sequence

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.blame import RETRIES_ONLY, Blame
from dynamo_retry.flow.demand import Entry, Scope
from dynamo_retry.flow.line import Line
from dynamo_retry.flow.share import Share
from dynamo_retry.policy.classification import CANCELLED, THROUGHPUT_EXCEEDED, Failure

_RECOVERED_SECONDS = 10.0  # with no throttle and no one kept waiting


class Pacer:
    """A line for one scope. By itself it keeps a fixed ceiling."""

    cause: Failure | None = None  # the last throttle, which a shed call is given
    accepted_at = -math.inf

    def __init__(self, scope: Scope, line: Line, now: float) -> None:
        self.scope, self.line, self.needed_at = scope, line, now

    @property
    def is_sure(self) -> bool:
        """Whether a predicted wait is good enough to shed a call on."""
        return True

    def accepted(self, units: float, items: int, sent_at: float, paced: bool, now: float) -> None:
        self.accepted_at = now


class LearningPacer(Pacer):
    def __init__(self, scope: Scope, share: Share, now: float) -> None:
        super().__init__(scope, Line(1.0, now), now)
        self.share = share

    @property
    def is_sure(self) -> bool:
        return self.share.measured

    @property
    def is_pacing(self) -> bool:
        return self.share.rate < math.inf

    def accepted(self, units: float, items: int, sent_at: float, paced: bool, now: float) -> None:
        self.accepted_at = now
        self.share.accepted(units, items, sent_at, paced)
        self._follow_share(now)

    def refused(self, units: float, items: int, failure: Failure, now: float) -> None:
        code = THROUGHPUT_EXCEEDED if failure.code == CANCELLED else failure.code
        reasons = failure.reasons or (self.cause.reasons if self.cause else ())
        self.cause, self.needed_at = Failure(failure.kind, code, reasons=reasons), now
        self.share.refused(units, items, now)
        self._follow_share(now)
        self.line.empty(now)

    def _follow_share(self, now: float) -> None:
        self.line.set_rate(min(self.share.rate, 1e9), now)


class Pacers:
    def __init__(self) -> None:
        self.blame = Blame()
        self.by_scope: Bounded[Scope, LearningPacer] = Bounded()
        self._with_hot_keys: set[Scope] = set()
        self._swept_at = -math.inf

    def covering(self, entries: Iterable[Entry], retry: bool) -> dict[LearningPacer, list[Entry]]:
        """The entries that each pacer governs, hot keys first: their waiters should hold no place at the table's."""
        found: dict[Scope, list[Entry]] = {}
        for entry in entries:
            scopes = [entry.scope]
            if entry.scope in self._with_hot_keys:
                keys = self.blame.key_hashes(entry, guess=True) + [RETRIES_ONLY] * retry
                scopes += [entry.scope._replace(key=key) for key in keys]
            for scope in scopes:
                if scope in self.by_scope:
                    found.setdefault(scope, []).append(entry)
        for scope in found:
            self.by_scope.move_to_end(scope)
        return {self.by_scope[scope]: found[scope] for scope in sorted(found, key=lambda scope: scope.key is None)}

    def throttled(
        self,
        refused: Sequence[Entry],
        failure: Failure,
        *,
        call: int,
        price: float,
        pause: float,
        sent_at: float,
        now: float,
    ) -> None:
        """A new pacer's first guess is one such request for each `pause`."""
        for scope, entries in self.blame.assign(refused, failure.reasons, call, now).items():
            units = price * sum(entry.units for entry in entries)
            if scope not in self.by_scope:
                self.by_scope[scope] = LearningPacer(scope, Share(units / max(pause, 0.001), sent_at), now)
            if scope.key is not None:
                self._with_hot_keys.add(scope._replace(key=None))
            self.by_scope[scope].refused(units, len(entries), failure, now)

    def forget_recovered(self, now: float) -> None:
        if now - self._swept_at < 1:
            return
        self._swept_at = now
        for scope, pacer in list(self.by_scope.items()):
            if pacer.line.waiters or pacer.line.in_debt(now):
                pacer.needed_at = now
            elif now - pacer.needed_at > _RECOVERED_SECONDS:
                del self.by_scope[scope]
        self._with_hot_keys = {scope._replace(key=None) for scope in self.by_scope if scope.key is not None}
