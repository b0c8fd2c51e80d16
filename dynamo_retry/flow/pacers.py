"""Decides what a throttle is about, and keeps a pacer for that until it has recovered.

| The throttle's reason | Who queues                                                                              |
|-----------------------|-----------------------------------------------------------------------------------------|
| a table's or index's  | every call to that scope                                                                |
| a key range           | calls to a hot key. For many keys nobody does, and the refused calls retry in order     |
| none                  | calls to a hot key; else batches, scans, and the threads or tasks that have been refused |

With no reason the cause may be a hot partition, so callers who have not been refused are left alone.
"""

import math
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.background import BackgroundRate
from dynamo_retry.flow.hot_keys import HotKeys
from dynamo_retry.flow.learned import LearnedRate
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.flow.retry_order import RetryOrder
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.entries import Entry, Scope
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.reasons import KEY_RANGE, KNOWN_REASONS
from dynamo_retry.policy.rules import Urgency

_RECOVERED_SECONDS = 10.0  # with no throttle and no one kept waiting
_CALLER_MEMORY = 8  # pacers

# The pacers at which this thread or task has been refused.
_refused_at: ContextVar[tuple[object, ...]] = ContextVar("dynamo_retry.refused_at", default=())


class _Learned(Pacer):
    """A pacer that finds its rate from throttles."""

    def __init__(self, scope: Scope, now: float) -> None:
        super().__init__(scope, LearnedRate(now), now)
        self.holds_everyone = scope.key is not None
        self.mark = object()  # stands for it in a caller's context, without keeping it alive


class Pacers:
    """The pacers of one host and account."""

    def __init__(self) -> None:
        self.hot_keys = HotKeys()
        self.tables: set[str] = set()  # those with anything here. It is read without the lock
        self._learned: Bounded[Scope, _Learned] = Bounded()
        self._background: Bounded[Scope, Pacer] = Bounded()
        self._orders: Bounded[tuple[Scope, Urgency], RetryOrder] = Bounded()
        self._with_hot_keys: set[Scope] = set()
        self._swept_at = -math.inf

    def all(self) -> list[Pacer]:
        return [*self._learned.values(), *self._background.values()]

    def learned(self, entries: Iterable[Entry]) -> dict[Pacer, list[Entry]]:
        """The entries that each learned pacer covers. Hot keys come first, so their waiters hold no other place."""
        found: dict[Scope, list[Entry]] = {}
        for entry in entries:
            scopes = [entry.scope]
            if entry.scope in self._with_hot_keys and (key := self.hot_keys.key_of(entry)) is not None:
                scopes.append(entry.scope._replace(key=key))
            for scope in scopes:
                if scope in self._learned:
                    found.setdefault(scope, []).append(entry)
        return {self._learned[scope]: found[scope] for scope in sorted(found, key=lambda scope: scope.key is None)}

    def background(self, entries: Iterable[Entry]) -> dict[Pacer, list[Entry]]:
        by_scope = _by_scope(entries)
        return {self._background[scope]: found for scope, found in by_scope.items() if scope in self._background}

    def holds(self, pacer: Pacer, urgency: Urgency) -> bool:
        """Whether the present caller has to queue there."""
        if not isinstance(pacer, _Learned) or pacer.holds_everyone or urgency is not Urgency.LIVE:
            return True
        return pacer.mark in _refused_at.get()

    def blame(
        self, entries: Sequence[Entry], failure: Failure, urgency: Urgency, call: int, now: float
    ) -> dict[Pacer, list[Entry]]:
        """The pacers that should hear of these refused entries, made if need be."""
        self.forget_recovered(now)  # or a table that is throttled once and never used again would stay in `tables`
        by_scope, blamed = _by_scope(entries), {}
        named = {reason.table for reason in failure.reasons} & {short_name(scope.table) for scope in by_scope}
        for scope, refused in by_scope.items():
            if named and short_name(scope.table) not in named:
                continue  # refused along with another table's entries
            if urgency is Urgency.BACKGROUND and scope not in self._background:
                self._background[scope] = Pacer(scope, BackgroundRate(now), now)
            # Background work yields to everyone's throttles, but its own never slow the others.
            learned = None if urgency is Urgency.BACKGROUND else self._learned_for(scope, refused, failure, call, now)
            for pacer in filter(None, (self._background.get(scope), learned)):
                blamed[pacer] = refused
                self.tables.add(scope.table)
        return blamed

    def backing_off(self, scope: Scope, urgency: Urgency, call: int | None, now: float) -> int:
        """How many other calls have been refused there, and not accepted since."""
        order = self._orders.get((scope._replace(key=None), urgency))
        return order.others(call, now) if order else 0

    def order(self, scope: Scope, urgency: Urgency, now: float) -> RetryOrder:
        if (scope, urgency) not in self._orders:
            self._orders[scope, urgency] = RetryOrder(now)
        return self._orders[scope, urgency]

    def forget_recovered(self, now: float) -> None:
        if now - self._swept_at < 1:
            return
        self._swept_at = now
        for pacers in (self._learned, self._background):
            for scope, pacer in list(pacers.items()):
                if now - pacer.needed_at > _RECOVERED_SECONDS and not pacer.queue.is_busy(now):
                    del pacers[scope]
        for key, order in list(self._orders.items()):
            if order.is_empty(now):
                del self._orders[key]
        self.tables = {pacer.scope.table for pacer in self.all()}
        self._with_hot_keys = {scope._replace(key=None) for scope in self._learned if scope.key is not None}

    def _learned_for(self, scope: Scope, refused: list[Entry], failure: Failure, call: int, now: float) -> Pacer | None:
        limits = {reason.limit_type for reason in failure.reasons if reason.reason in KNOWN_REASONS}
        if limits - {KEY_RANGE}:
            pacer = self._learned_pacer(scope, now)
            pacer.holds_everyone = True
            return pacer
        # A wrong guess at the key could slow a whole table for one partition, so only where the table may be the cause.
        if (key := self.hot_keys.refused(refused, call, now, guess=not limits)) is not None:
            self._with_hot_keys.add(scope)
            return self._learned_pacer(scope._replace(key=key), now)
        if limits:
            return None
        pacer = self._learned_pacer(scope, now)
        if pacer.mark not in (marks := _refused_at.get()):
            _refused_at.set((*marks, pacer.mark)[-_CALLER_MEMORY:])
        return pacer

    def _learned_pacer(self, scope: Scope, now: float) -> _Learned:
        if scope not in self._learned:
            self._learned[scope] = _Learned(scope, now)
        self._learned.move_to_end(scope)
        return self._learned[scope]


def _by_scope(entries: Iterable[Entry]) -> dict[Scope, list[Entry]]:
    found: dict[Scope, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry.scope, []).append(entry)
    return found
