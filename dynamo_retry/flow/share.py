"""Estimates the rate, in capacity units a second, that DynamoDB will accept from this process.

The service's bucket is empty at every throttle, so what it accepted between two of them is our share of its refill.
We send just under that, then probe upward: slowly at first, fast if no throttle comes.
"""

import math
from collections import deque
from typing import NamedTuple

from dynamo_retry.flow.push import Push

_MARGIN = 0.95  # of the measured share
_SLOWEST = 0.5  # units a second: half of the smallest table
_WINDOW_ITEMS, _WINDOW_SECONDS = 16, 0.05  # the least that a measurement covers, if there is that much history
_TRUSTED_ITEMS = 3  # with fewer accepted, a measurement is only an upper bound, and we search
_ROUGH_ITEMS = 6  # with fewer, it may be bad luck, and we probe at full speed
_SEARCH_GAIN = 4.0  # in a search, each accepted unit adds this many units a second

_SLOW, _ACCELERATION = 0.01, 0.01  # a probe's relative growth for each step
_ADDITIVE = 0.06  # items a second, for each step: the same for all processes, so their shares converge
_MOST_ADDITIVE = 0.02  # of the rate
_BRISK_ITEMS = 130.0  # from this many items a second, a step is one second; below, it is longer
_EARLY_STEPS = 2.7  # until here we have sent less than the share, so a throttle is someone else's doing
_OVERDUE_STEPS = 4.5  # by here an unchanged bucket has run dry, so caution ends
_LAST_STEP = 5.5  # by here the rate has doubled, and the measurement is out of date

_STEEP_RAMP, _RAMP_ITEMS = 1.3, 40  # the rate over its own average, and enough items to be sure of that


class _Mark(NamedTuple):
    """The running totals at a throttle."""

    at: float
    units: float
    accepted: int
    sent: int


class Share:
    def __init__(self, first_guess: float, first_sent_at: float) -> None:
        self.rate = math.inf  # one throttle measures nothing, and slows no one
        self._first_guess, self._first_sent_at = first_guess, first_sent_at
        self._units, self._accepted, self._sent = 0.0, 0, 0
        self._marks: deque[_Mark] = deque(maxlen=64)
        self._searching, self._rough, self._steps = True, True, 0.0
        self._bisected_at = self._judged_at = -math.inf
        self._push = Push()

    @property
    def is_sure(self) -> bool:
        return not (self._searching or self._push.is_likely)

    @property
    def is_searching(self) -> bool:
        return self._searching

    def accepted(self, units: float, items: int, sent_at: float, paced: bool) -> None:
        if sent_at <= self._first_sent_at:  # paid for from the burst allowance
            return
        self._units += units
        self._accepted += items
        self._sent += items
        if paced and self._searching:
            self.rate += _SEARCH_GAIN * units
        elif paced:
            item_units = units / items
            haste = (
                1.0
                if self._rough or self._steps > _OVERDUE_STEPS
                else min(1.0, math.sqrt(self.rate / item_units / _BRISK_ITEMS))
            )
            step = min(0.5, haste * units / self.rate)
            self._steps += step
            additive = min(_ADDITIVE * item_units, _MOST_ADDITIVE * self.rate)
            self.rate += step * ((_SLOW + _ACCELERATION * self._steps**2) * self.rate + additive)
            self._searching = self._steps > _LAST_STEP

    def refused(self, units: float, items: int, sent_at: float, now: float, *, crowded: bool, shedding: bool) -> None:
        """`crowded` says that many callers wait for seconds at the present rate, and `shedding` that some gave up."""
        self._sent += items
        if not self._marks or now - self._marks[-1].at >= _WINDOW_SECONDS / 5:
            self._marks.append(_Mark(now, self._units, self._accepted, self._sent))
        if sent_at < self._bisected_at:
            return
        start = next((mark for mark in reversed(self._marks) if self._is_far_enough(mark, now)), self._marks[0])
        seconds, accepted = now - start.at, self._accepted - start.accepted
        early, searched = self._steps < _EARLY_STEPS, self._searching
        self._searching = accepted < _TRUSTED_ITEMS or seconds < _WINDOW_SECONDS
        self._rough = accepted < _ROUGH_ITEMS
        slack = units / items * (1 if self._searching else 0.25)  # the bucket is only empty to within one item
        share = (self._units - start.units + slack) / seconds if seconds > 0 else math.inf
        if self._searching:
            self.rate = min(self._first_guess if self.rate == math.inf and self._sent > 1 else self.rate, share)
        elif _STEEP_RAMP * share < self.rate < math.inf and accepted > _RAMP_ITEMS:
            # A small bucket overflows at the foot of a ramp, so the truth lies between the average and the top.
            self.rate, self._bisected_at = math.sqrt(share * self.rate), now
        else:
            if start.at >= self._judged_at:  # no two judgements rest on the same requests
                self._judged_at = self._marks[-1].at
                sent = self._sent - start.sent
                self._push.judge(share, 1 - accepted / sent, sent / seconds, early=early, starving=crowded or shedding)
            elif crowded and early and not searched:
                # If throttles do not depend on our rate, a cut at each would fail these callers before a push is due.
                share = max(share, self.rate / _MARGIN)
            self.rate = max(_MARGIN * share, self._push.rate)
        self.rate = max(self.rate, _SLOWEST)
        self._steps = 0.0

    def _is_far_enough(self, mark: _Mark, now: float) -> bool:
        return self._sent - mark.sent >= _WINDOW_ITEMS and now - mark.at >= _WINDOW_SECONDS
