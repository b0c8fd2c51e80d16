"""Tells one hot partition key from throttles that are spread over many."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dynamo_retry.bounded import Bounded
from dynamo_retry.policy.entries import Entry, Scope
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.request import Request

_MEMORY, _MEMORY_SECONDS = 24, 30.0  # the refused calls that are remembered for a scope
_HOT_SHARE = 1 / 3  # of those; so at most three keys are hot, and any more are treated as a hot partition


class _Refusal(NamedTuple):
    """One refused call. Its retries say nothing new about which keys are refused."""

    call: int
    key: int | None
    at: float


class HotKeys:
    """Knows each table's partition key, and which values of it were lately refused."""

    def __init__(self) -> None:
        self.key_names: Bounded[str, str | None] = Bounded(4096)
        self._refusals: Bounded[Scope, deque[_Refusal]] = Bounded()

    def learn_key_name(self, request: Request, reply: Mapping[str, Any]) -> None:
        """From a call that succeeded. A `Key` does not say which is the partition key, but people write that first."""
        schema = (reply.get("Table") or reply.get("TableDescription") or {}).get("KeySchema", ())
        names = [part.get("AttributeName") for part in schema] or request.params.get("Key", ())
        self.key_names[request.table] = next(iter(names), None)

    def key_of(self, entry: Entry, *, guess: bool = True) -> int | None:
        """A hash of the partition key. The guess at a put's is the item's first attribute."""
        attributes = entry.key or entry.item or {}
        name = None if entry.scope.index_name else self.key_names.get(short_name(entry.scope.table))
        if name not in attributes and (entry.key or guess):
            name = next(iter(attributes), None)
        return hash(str(attributes[name])) if name is not None and name in attributes else None

    def refused(self, entries: Sequence[Entry], call: int, now: float, *, guess: bool) -> int | None:
        """The hot key of a call's refused entries in one scope, if they all have it."""
        keys = {self.key_of(entry, guess=guess) for entry in entries}
        key = keys.pop() if len(keys) == 1 else None
        recent = self._refusals.setdefault(entries[0].scope, deque(maxlen=_MEMORY))
        while recent and now - recent[0].at >= _MEMORY_SECONDS:
            recent.popleft()
        if all(refusal.call != call for refusal in recent):
            recent.append(_Refusal(call, key, now))
        calls = Counter(refusal.key for refusal in recent)[key]
        return key if calls > 1 and calls >= _HOT_SHARE * len(recent) else None
