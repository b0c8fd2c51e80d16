"""Estimates the rate, in capacity units a second, that DynamoDB will accept from this process.

The service's bucket is empty at every throttle, so what it accepted between two of them is our share of its refill.
We send just under that, then probe upward: slowly at first, fast if no throttle comes.
"""

import math
from collections import deque
from typing import NamedTuple

_MARGIN = 0.96  # of the measured share
_WINDOW_ITEMS, _WINDOW_SECONDS = 16, 0.05  # the least that a measurement covers, if there is that much history
_TRUSTED_ITEMS = 4  # with fewer accepted, a measurement is only an upper bound
_SEARCH_GAIN = 5.0  # until then, each accepted unit adds this many units a second
_SLOW, _ACCELERATION, _FAST = 0.01, 0.01, 0.7  # the probe's relative growth for each step
_ADDITIVE = 0.1  # items a second, for each step: the same for all processes, so their shares converge
_BRISK_ITEMS = 60.0  # from this many items a second, a step is one second; below, it is longer


class _Mark(NamedTuple):
    """The running totals at a throttle."""

    at: float
    units: float
    accepted: int
    sent: int


class Share:
    def __init__(self, first_guess: float, first_sent_at: float) -> None:
        self.rate = math.inf  # one throttle measures nothing, and slows no one
        self.measured = False
        self._first_guess, self._first_sent_at = first_guess, first_sent_at
        self._units, self._accepted, self._sent = 0.0, 0, 0
        self._marks: deque[_Mark] = deque(maxlen=64)
        self._steps = 0.0

    def accepted(self, units: float, items: int, sent_at: float, paced: bool) -> None:
        if sent_at <= self._first_sent_at:  # paid for from the burst allowance
            return
        self._units += units
        self._accepted += items
        self._sent += items
        if paced and not self.measured:
            self.rate += _SEARCH_GAIN * units
        elif paced:
            item_units = units / items
            step = min(0.5, units / self.rate * min(1.0, math.sqrt(self.rate / item_units / _BRISK_ITEMS)))
            self._steps += step
            growth = min(_FAST, _SLOW + _ACCELERATION * self._steps**2)
            self.rate += step * (growth * self.rate + _ADDITIVE * item_units)

    def refused(self, units: float, items: int, now: float) -> None:
        self._sent += items
        self._steps = 0.0
        if not self._marks or now - self._marks[-1].at >= _WINDOW_SECONDS / 5:
            self._marks.append(_Mark(now, self._units, self._accepted, self._sent))
        start = next((mark for mark in reversed(self._marks) if self._is_far_enough(mark, now)), self._marks[0])
        seconds = now - start.at
        self.measured = self._accepted - start.accepted >= _TRUSTED_ITEMS and seconds >= _WINDOW_SECONDS
        if self.rate == math.inf and not self.measured and self._sent > 1:
            self.rate = self._first_guess
        if seconds > 0:
            slack = units / items * (0.5 if self.measured else 1)  # the bucket is only empty to within one item
            self.rate = min(self.rate, _MARGIN * (self._units - start.units + slack) / seconds)

    def _is_far_enough(self, mark: _Mark, now: float) -> bool:
        return self._sent - mark.sent >= _WINDOW_ITEMS and now - mark.at >= _WINDOW_SECONDS
