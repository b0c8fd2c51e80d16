"""Learns the rate at which DynamoDB accepts this process's work, and paces at it only while that costs nothing.

1. MEASURING: after a throttle, calls back off as usual for a moment. What is accepted meanwhile is the baseline.
   Unless well over a quarter is refused, backoff is doing well enough, and the measuring just goes on.
2. PACING: calls queue just under the baseline. The rate then probes upward, slowly at first and then fast.
3. At a throttle the rate goes back to just under what was accepted since the last one, but never below a floor that is
   most of the baseline. Only accepted units count against the rate, so it cannot get much less than backoff did.
4. ASIDE: if the throttles go on, or the queue grows at a doubtful rate, someone who does not pace shares the table.
   Calls back off as usual again, and are measured, until a time on the wall clock at which all the processes of a fleet
   try pacing together. One that tried alone would find the others still pushing.

A lone caller has no order to gain from a queue, so it probes faster. It stands aside sooner, and so does bulk work.

The constants were chosen in simulations with neighbours, random refusals and fleets; tests/test_against_stock.py has a
small one. Patience lets a fleet settle, and is also what a neighbour can exploit, so change them with both in view.
"""

import enum
import math

from dynamo_retry import clock
from dynamo_retry.flow.controller import Sample, Window

_MEASURING_SECONDS = 0.4
_AMPLE_REFUSED, _AMPLE_ACCEPTED = 40, 8  # items; with these a busy process need not measure for so long
_LONGEST_TRUSTED_GAP = 2.0  # seconds; a rate that leaves more between two batches must have been measured for as long
_CROWDED = 0.25  # the throttle ratio from which pacing is worth a try
_ASIDE_SECONDS, _LONG_ASIDE_SECONDS = 5.0, 15.0  # it ends at a multiple of the first, or from the second time the other

_MARGIN = 0.95  # of the measured share
_FLOOR, _LOWEST_FLOOR = 0.85, 0.5  # of the baseline; the fewer items that rests on, the lower
_MOST_CUTS_AT_FLOOR = 8  # in a row; random throttles would otherwise hold a busy process there for good
_ROUGH_FLOOR_SECONDS = 90.0  # a floor from a moment's measurement is not sat on for longer

# The rate doubles in the probe's time, on a cubic curve, so an unchanged table throttles again after 60% of it.
_FAST_PROBE = 1.5  # seconds, while the share is in doubt
_PROBE_ITEMS, _SHORTEST_PROBE, _LONGEST_PROBE = 100, 3.0, 20.0  # otherwise the time for so many items, within these
_TRUST = 6  # and at most this many times as long as the pacing has lasted, since an early cut rests on little
_FAIRNESS = 0.25  # items a second that every probe adds, which draws a fleet's processes towards equal shares

# Processes that all pace see a throttle ratio below the first of these, and fewer throttles a second than the second.
_TOLERATED_RATIO, _TOLERATED_A_SECOND = 0.12, 2.5
_TOLERATED_EXCESS = 15  # refusals beyond those
_MOST_IN_ONE_REPLY = 5  # a batch that is cut short is one event, however many items are left

_BACKLOG = 8  # calls; if backoff had left fewer waiting, it was keeping up, and the queue may not grow
_GROWTH_SECONDS = 0.25  # of work; a queue that has gained this much, and at least two calls, has grown


class Phase(enum.Enum):
    """See the top of this file."""

    MEASURING = enum.auto()
    PACING = enum.auto()
    ASIDE = enum.auto()


class _Trial:
    """One spell of pacing: what it started from, and the evidence that it is not working."""

    def __init__(self, baseline: float, items: float, rough: bool, callers: int, now: float) -> None:
        # A count between two throttles can be too high by an item or two.
        self.floor = baseline * max(_LOWEST_FLOOR, _FLOOR * (1 - 1.5 / items))
        self.started = self._refused_at = now
        self._expires = now + _ROUGH_FLOOR_SECONDS if rough else math.inf
        self._callers, self._cuts_at_floor = callers, 0
        self._items = self._items_at_refusal = self._excess = 0.0

    def fails_on_acceptance(self, sample: Sample, items: float, base: float) -> bool:
        """A pool of threads cannot make the queue grow. Calls that keep arriving can, and backoff may serve them."""
        self._items += items
        grown = sample.live and sample.live_waiting - self._callers > max(1, _GROWTH_SECONDS * base / sample.units)
        return grown and (self._callers < _BACKLOG or base <= self.floor)

    def fails_on_refusal(self, items: float, base: float, now: float) -> bool:
        tolerated = min(
            _TOLERATED_RATIO * (self._items - self._items_at_refusal), _TOLERATED_A_SECOND * (now - self._refused_at)
        )
        self._excess = max(0.0, self._excess - tolerated) + min(items, _MOST_IN_ONE_REPLY)
        self._items_at_refusal, self._refused_at = self._items, now
        return self._excess > _TOLERATED_EXCESS or self.has_expired(base, now)

    def fails_on_cut(self, rate: float) -> bool:
        self._cuts_at_floor = self._cuts_at_floor + 1 if rate <= self.floor else 0
        return self._cuts_at_floor > _MOST_CUTS_AT_FLOOR

    def has_expired(self, base: float, now: float) -> bool:
        return base <= self.floor and now > self._expires


class LearnedRate:
    """A `Controller`."""

    rate: float
    _state: Phase
    _window: Window  # since the state or the base rate last changed
    _measured_at: float  # unless pacing: when the measurement will be long enough
    _trial: _Trial  # this and the rest only while pacing
    _base = _probed = _probe_seconds = 0.0

    def __init__(self, now: float) -> None:
        self._alone, self._failed_trials = True, 0
        self._stop_pacing(Phase.MEASURING, now)

    def accepted(self, sample: Sample, now: float) -> float:
        window = self._window
        if sample.sent_at >= window.start:
            window.accept(sample)
            if self._state is Phase.PACING:
                if self._trial.fails_on_acceptance(sample, sample.units / window.item_units, self._base):
                    self._stand_aside(now)
                elif sample.waited:
                    self._probe(sample, now)
        return 0.0

    def refused(self, sample: Sample, now: float) -> float | None:
        window = self._window
        self._alone &= sample.alone
        if sample.sent_at >= window.start:  # or else the last change has answered it already
            window.refuse(sample)
            if self._state is not Phase.PACING:
                self._try_pacing(sample, now)
            elif self._trial.fails_on_refusal(sample.units / window.item_units, self._base, now):
                self._stand_aside(now)
            elif window.accepted >= 2 and now > window.start:
                self._cut(sample.live, now)
        # The service's bucket is empty now, so a new rate starts with an empty one too. If the rate stays, the queue
        # gets the refused units back.
        return 0.0 if self._state is Phase.PACING and sample.sent_at < self._window.start else None

    def overflowed(self, now: float) -> None:
        if self._state is Phase.PACING:
            self._stand_aside(now)

    def _try_pacing(self, sample: Sample, now: float) -> None:
        window, rough = self._window, self._state is Phase.MEASURING
        ample = rough and window.refused >= _AMPLE_REFUSED and window.accepted >= _AMPLE_ACCEPTED
        if not ((ample or now >= self._measured_at) and window.accepted and sample.sent_at > window.start):
            return
        baseline = window.share(sample.sent_at)  # what was sent after this request has not been answered yet
        if window.largest_refused / baseline > max(now - window.start, _LONGEST_TRUSTED_GAP):
            return
        total = window.accepted + window.refused
        if window.refused - math.sqrt(window.refused) >= _CROWDED * total:  # by a standard deviation
            self._state, self._trial = Phase.PACING, _Trial(baseline, window.accepted, rough, sample.live_waiting, now)
            self._pace_at(_MARGIN * baseline, _FAST_PROBE, now)
        elif total >= _AMPLE_REFUSED:
            self._stop_pacing(self._state, now)

    def _cut(self, live: bool, now: float) -> None:
        floor = self._trial.floor
        rate = max(floor, _MARGIN * min(self.rate, self._window.share(now)))
        gives_up = self._trial.fails_on_cut(rate)
        if not self._is_busy():
            # This floor rests on few items, so it is worth sitting on only for the order that it gives to live calls.
            gives_up = rate <= floor and (self._alone or not live)
        if gives_up:
            self._stand_aside(now)
        elif self._alone:
            self._pace_at(rate, _FAST_PROBE, now)
        else:
            seconds = min(_PROBE_ITEMS * self._window.item_units / rate, _TRUST * (now - self._trial.started))
            self._pace_at(rate, min(max(seconds, _SHORTEST_PROBE), _LONGEST_PROBE), now)

    def _probe(self, sample: Sample, now: float) -> None:
        """By the time that callers have been held back, so the rate of an idle pacer does not drift."""
        self._probed += min(0.5, sample.units / self.rate / self._probe_seconds)
        self.rate = self._base * (1 + self._probed**3) + _FAIRNESS * self._probed * self._window.item_units
        if self.rate > 2 * self._base:  # what was measured is out of date
            if self._alone:
                self._stop_pacing(Phase.MEASURING, now)
            else:  # to stop pacing would upset a fleet, so each doubling only comes sooner than the last
                self._pace_at(self.rate, min(_FAST_PROBE, self._probe_seconds / 2), now)

    def _pace_at(self, rate: float, probe_seconds: float, now: float) -> None:
        self.rate = self._base = rate
        self._window, self._probe_seconds, self._probed = Window(now, self._window.item_units), probe_seconds, 0.0

    def _stand_aside(self, now: float) -> None:
        lasted = now - self._trial.started
        self._failed_trials = 1 if lasted > _LONG_ASIDE_SECONDS else self._failed_trials + 1
        # If pacing had worked, the capacity may simply have fallen.
        worked = lasted > _ASIDE_SECONDS and not self._trial.has_expired(self._base, now)
        self._stop_pacing(Phase.MEASURING if worked and self._is_busy() else Phase.ASIDE, now)

    def _is_busy(self) -> bool:
        """Whether a moment is enough to measure such a rate."""
        return self._base * _MEASURING_SECONDS >= _AMPLE_ACCEPTED * self._window.item_units

    def _stop_pacing(self, state: Phase, now: float) -> None:
        self._state, self.rate, self._window = state, math.inf, Window(now)
        self._measured_at = now + _MEASURING_SECONDS
        if state is Phase.ASIDE:
            period = _ASIDE_SECONDS if self._failed_trials == 1 else _LONG_ASIDE_SECONDS
            self._measured_at += -(clock.wall() + _MEASURING_SECONDS) % period
