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
# While others get through, a call's wait does not count against its deadline. That ends once the whole line has been
# served this many times over, because by then it is clear that its own partition is the one being refused.
_UNLUCKY_ROUNDS = 10
_MEMORY = 8  # departures that the interval between them averages over


class _Place(NamedTuple):
    """When a call was last refused, and how many calls had departed by its first refusal and by its last."""

    at: float
    first: int
    last: int


class RetryOrder:
    """The calls of one scope that were refused, and have not been accepted since."""

    def __init__(self, now: float) -> None:
        self._order: list[int] = []  # their seniorities, the oldest first
        self._places: dict[int, _Place] = {}
        self._interval, self._departed_at, self._departures = 0.0, now, 0

    def is_empty(self, now: float) -> bool:
        while self._order and now - self._places[self._order[0]].at > _GONE_SECONDS:
            del self._places[self._order.pop(0)]
        return not self._order

    def others(self, call: int | None, now: float) -> int:
        return 0 if self.is_empty(now) else len(self._order) - (call in self._places)

    def refused(self, call: int, now: float) -> tuple[float, bool]:
        """Seconds until its turn, and whether others have been served since its last refusal."""
        if self.is_empty(now):
            self._departed_at = now
        rank, before = bisect.bisect_left(self._order, call), self._places.get(call)
        if before is None:
            if len(self._order) >= _MOST_CALLS:
                return math.inf, False
            self._order.insert(rank, call)
            before = _Place(now, self._departures, self._departures)
        self._places[call] = _Place(now, before.first, self._departures)
        moving = before.last < self._departures <= before.first + _UNLUCKY_ROUNDS * len(self._order)
        # While nobody gets through, the turns move ever further off, and backoff takes over.
        interval = max(self._interval, now - self._departed_at)
        known = self._interval and len(self._order) > 1
        return _EAGERNESS * (rank + 1) * interval if known else math.inf, moving

    def accepted(self, call: int, now: float) -> None:
        if self._places.pop(call, None):
            self._order.remove(call)
            self._departures += 1
            gap = now - self._departed_at
            self._interval += (gap - self._interval) / (_MEMORY if self._interval else 1)
            self._departed_at = now
