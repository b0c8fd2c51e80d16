"""Serves throttled calls roughly in order, where no pacer can or should hold anyone back.

Plain backoff makes those who have waited longest sleep longest, so the unlucky starve. Here a call may retry as soon as
its turn would be due if calls left in order of age. That only shortens a wait, so it is never slower than backoff.
"""

import bisect
import math
from typing import NamedTuple

_MOST_CALLS = 1024  # the younger ones just back off
_GONE_SECONDS = 2.0  # a call that has not been refused for so long has given up, or is waiting at a pacer
_EAGERNESS = 0.5  # of the time until its turn, that a call waits: some retries are refused, so more must be sent
_MEMORY = 8  # departures that the interval between them averages over


class _Place(NamedTuple):
    """Where a call stood at its last refusal."""

    rank: int
    at: float


class RetryOrder:
    """The calls of one scope that were refused, and have not been accepted since."""

    def __init__(self, now: float) -> None:
        self._order: list[int] = []  # their seniorities, the oldest first
        self._places: dict[int, _Place] = {}
        self._interval, self._departed_at = 0.0, now

    def is_empty(self, now: float) -> bool:
        while self._order and now - self._places[self._order[0]].at > _GONE_SECONDS:
            del self._places[self._order.pop(0)]
        return not self._order

    def others(self, call: int | None, now: float) -> int:
        return 0 if self.is_empty(now) else len(self._order) - (call in self._places)

    def refused(self, call: int, now: float) -> tuple[float, bool]:
        """Seconds until its turn, and whether it has moved up since its last refusal."""
        if self.is_empty(now):
            self._departed_at = now
        rank, before = bisect.bisect_left(self._order, call), self._places.get(call)
        if before is None:
            if len(self._order) >= _MOST_CALLS:
                return math.inf, False
            self._order.insert(rank, call)
        self._places[call] = _Place(rank, now)
        # While nobody gets through, the turns move ever further off, and backoff takes over.
        interval = max(self._interval, now - self._departed_at)
        known = self._interval and len(self._order) > 1
        return _EAGERNESS * (rank + 1) * interval if known else math.inf, before is not None and rank < before.rank

    def accepted(self, call: int, now: float) -> None:
        if self._places.pop(call, None):
            self._order.remove(call)
            gap = now - self._departed_at
            self._interval += (gap - self._interval) / (_MEMORY if self._interval else 1)
            self._departed_at = now
