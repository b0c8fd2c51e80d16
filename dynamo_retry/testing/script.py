"""The queue of scripted faults: which one, if any, a request meets."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypedDict

from dynamo_retry.testing import checks
from dynamo_retry.testing.clients import operation_names
from dynamo_retry.testing.entries import table_name
from dynamo_retry.testing.exchange import Exchange
from dynamo_retry.testing.wire import Reply

Fault = Callable[[Exchange], Reply]


class When(TypedDict, total=False):
    times: int | None
    chance: float | None
    operation: str | None
    table: str | None
    after: int


@dataclass(eq=False)
class _Cue:
    fault: Fault
    times: int | None
    chance: float | None
    operations: Collection[str] | None
    table: str | None
    after: int


class Script:
    """Not thread-safe."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._cues: list[_Cue] = []

    def add(self, fault: Fault, when: When, operations: Collection[str] | None) -> None:
        for name in when:
            if name not in When.__annotations__:
                raise TypeError(f"unexpected keyword {name!r}; every fault takes {', '.join(When.__annotations__)}")
        chance, operation, table = when.get("chance"), when.get("operation"), when.get("table")
        times, after = when.get("times", 1 if chance is None else None), when.get("after", 0)
        checks.whole("after", after)
        if times is not None:
            checks.whole("times", times)
        if chance is not None:
            checks.amount("chance", chance)
            if chance > 1:
                raise ValueError(f"chance must be from 0 to 1, not {chance!r}")
        if operation is not None:
            checks.one_of("operation", operation, operations or operation_names())
            operations = [operation]
        if table is not None:
            checks.text("table", table)
        if times != 0:
            self._cues.append(_Cue(fault, times, chance, operations, table and table_name(table), after))

    def take(self, exchange: Exchange) -> Fault | None:
        for cue in self._cues:
            if cue.operations is not None and exchange.operation not in cue.operations:
                continue
            if cue.table is not None and cue.table not in exchange.tables:
                continue
            if cue.after:
                cue.after -= 1
                return None  # later faults wait their turn
            if cue.chance is not None and self._random.random() >= cue.chance:
                continue
            if cue.times is not None:
                cue.times -= 1
                if cue.times == 0:
                    self._cues.remove(cue)
            return cue.fault
        return None

    def clear(self) -> None:
        self._cues.clear()
