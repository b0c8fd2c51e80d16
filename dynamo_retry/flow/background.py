"""The pace of PROFILE=background, which leaves capacity to other programs with no coordinator.

Others are refused only while the table's token bucket is empty, so the aim is to keep a reserve in it. Each throttle
pauses the work. It resumes well below the share that was measured since the last one, and speeds up over minutes.
Unlike a learned rate it never stands aside: to push back would be to take from the others.
"""

import math

from dynamo_retry.flow.controller import Sample, Window

_PAUSE = 1.0  # seconds
_LEAST_ITEMS = 4  # for the first measurement
_MARGIN = 0.7  # of the measured share
_DOUBLING_SECONDS, _DOUBLING_REQUESTS = 50.0, 150  # whichever takes longer
_SLOWEST = 1.0  # units a second, as the smallest table has


class BackgroundRate:
    """A `Controller`."""

    def __init__(self, now: float) -> None:
        self.rate = math.inf  # until there is a measurement, only the pauses slow it
        self._window = Window(now)
        self._resumed_at = -math.inf
        self._lent = 0.0

    def accepted(self, sample: Sample, now: float) -> float:
        if sample.sent_at >= self._window.start:
            self._window.accept(sample)
        if sample.waited:
            self.rate *= 2 ** min(sample.units / self.rate / _DOUBLING_SECONDS, 1 / _DOUBLING_REQUESTS)
        # DynamoDB accepts a large page even when its bucket is almost empty, and then refuses other programs instead of
        # us. So every other page is lent its cost and follows at once: if the reserve is under a page, we are refused.
        recalled, self._lent = self._lent, 0.0 if self._lent else sample.units / sample.items
        return self._lent - recalled

    def refused(self, sample: Sample, now: float) -> float | None:
        if sample.sent_at < self._resumed_at:  # it belongs to the throttle that began this pause
            return max(0.0, self._resumed_at - now)
        window = self._window
        window.refuse(sample)
        if now - window.start >= _PAUSE and (window.accepted >= _LEAST_ITEMS or self.rate < math.inf):
            self.rate = max(_SLOWEST, _MARGIN * min(self.rate, window.share(now)))
            self._window = Window(now)
        self._resumed_at = now + _PAUSE
        return _PAUSE

    def overflowed(self, now: float) -> None:
        pass
