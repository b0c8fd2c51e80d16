"""Decides what a throttle is about: a table's reads or writes, an index's reads, or one hot key."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.demand import Entry, Scope
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.reasons import KEY_RANGE, KNOWN_REASONS, ThrottlingReason

RETRIES_ONLY = 0  # in place of a hot key that the request does not show

_MEMORY, _MEMORY_SECONDS = 24, 30.0
_SEVERAL = 4  # so many keys refused once each point to the table
_HOT_SHARE = 1 / 3  # of recent refusals


class _Refusal(NamedTuple):
    call: int
    hashes: list[int]
    at: float


class Blame:
    def __init__(self) -> None:
        self.key_names: Bounded[str, tuple[str, ...]] = Bounded(4096)
        self._refusals: Bounded[Scope, deque[_Refusal]] = Bounded()

    def learn_key_names(self, request: Mapping[str, Any], reply: Mapping[str, Any]) -> None:
        """From a call that succeeded."""
        schema = (reply.get("Table") or reply.get("TableDescription") or {}).get("KeySchema", ())
        if names := tuple(request.get("Key", ())) or tuple(part.get("AttributeName") for part in schema):
            self.key_names[short_name(str(request.get("TableName")))] = names

    def key_hashes(self, entry: Entry, *, guess: bool) -> list[int]:
        """A guess is the item's first attribute. A wrong one still picks out items like those that were refused."""
        known = self.key_names.get(short_name(entry.scope.table))
        return entry.key_hashes(known or tuple(islice(entry.item or (), 1 if guess else 0)))

    def assign(
        self, refused: Sequence[Entry], reasons: Sequence[ThrottlingReason], call: int, now: float
    ) -> dict[Scope, list[Entry]]:
        by_scope: dict[Scope, list[Entry]] = {}
        for entry in refused:
            by_scope.setdefault(entry.scope, []).append(entry)
        named = {scope: [each for each in reasons if each.table == short_name(scope.table)] for scope in by_scope}
        blamed: dict[Scope, list[Entry]] = {}
        for scope, entries in by_scope.items():
            if any(named.values()) and not named[scope]:
                continue  # refused along with another table's entries
            limits = {each.limit_type for each in named[scope] or reasons if each.reason in KNOWN_REASONS}
            if limits - {KEY_RANGE}:
                blamed[scope] = entries
                continue
            keys = self._hot_keys(scope, entries, bool(limits), call, now)
            for entry, key in zip(entries, keys, strict=True):
                blamed.setdefault(scope._replace(key=key), []).append(entry)
        return blamed

    def _hot_keys(self, scope: Scope, entries: list[Entry], certain: bool, call: int, now: float) -> list[int | None]:
        """For each entry, its hot key or None. `certain` says that the reason named a key range."""
        recent = self._refusals.setdefault(scope, deque(maxlen=_MEMORY))
        hashes = [self.key_hashes(entry, guess=not certain) for entry in entries]
        while recent and now - recent[0].at >= _MEMORY_SECONDS:
            recent.popleft()
        # A call's own retries say nothing new about which keys are refused.
        known = [refusal.hashes for refusal in recent if refusal.call == call]
        recent.extend(_Refusal(call, each, now) for each in hashes if each not in known)
        counts = Counter(part for refusal in recent for part in refusal.hashes)

        def hot_key(candidates: list[int]) -> int | None:
            if not candidates:
                return RETRIES_ONLY if certain else None
            whole = candidates[0]
            if counts[whole] <= 1:  # many sort keys under one partition key?
                shared = max(candidates, key=counts.__getitem__)
                if counts[shared] >= max(_SEVERAL, _HOT_SHARE * len(recent)):
                    return shared
            return whole if certain or counts[whole] > 1 or len(recent) < _SEVERAL else None

        return [hot_key(each) for each in hashes]
