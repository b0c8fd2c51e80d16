"""The pacers of one endpoint. One exists only for a scope that was throttled, and only until it has recovered."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.blame import RETRIES_ONLY, Blame
from dynamo_retry.flow.demand import Entry, Scope
from dynamo_retry.flow.pacer import LearningPacer
from dynamo_retry.flow.share import Share

_RECOVERED_SECONDS = 10.0  # with no throttle and no one kept waiting


class Pacers:
    def __init__(self) -> None:
        self.blame = Blame()
        self.by_scope: Bounded[Scope, LearningPacer] = Bounded()
        self._with_hot_keys: set[Scope] = set()
        self._tables: set[str] = set()
        self._swept_at = -math.inf

    def may_cover(self, request: Mapping[str, Any]) -> bool:
        """A quick test that needs no lock, so that calls to other tables stay as cheap as healthy ones."""
        tables = [str(request["TableName"])] if "TableName" in request else request.get("RequestItems")
        return not tables or not self._tables.isdisjoint(tables)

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

    def pacer_for(self, scope: Scope, first_guess: float, sent_at: float, now: float) -> LearningPacer:
        if scope not in self.by_scope:
            self.by_scope[scope] = LearningPacer(scope, Share(first_guess, sent_at), now)
        self._tables.add(scope.table)
        if scope.key is not None:
            self._with_hot_keys.add(scope._replace(key=None))
        return self.by_scope[scope]

    def forget_recovered(self, now: float) -> None:
        if now - self._swept_at < 1:
            return
        self._swept_at = now
        for scope, pacer in list(self.by_scope.items()):
            if pacer.line.waiters or pacer.line.in_debt(now):
                pacer.needed_at = now
            elif now - pacer.needed_at > _RECOVERED_SECONDS:
                del self.by_scope[scope]
        self._tables = {scope.table for scope in self.by_scope}
        self._with_hot_keys = {scope._replace(key=None) for scope in self.by_scope if scope.key is not None}
