"""While a table or a host fails nearly every attempt, lets only a few probes through, and then resumes on a ramp.

One operation or index can fail while the rest of its table is healthy. So a request of a sort that has not failed yet
does not wait behind the others, and is never given up on.
"""

import math
from collections.abc import Hashable

from dynamo_retry.flow.messages import Outage
from dynamo_retry.flow.queue import Queue

_FAILURES, _CALLS = 10, 2  # in a row, and from so many calls: one call's own retries are no outage
_QUIET_SECONDS = 30.0  # failures further apart than this are not one outage
_PROBES = 4.0  # a second
_RAMP_START, _RAMP_STEP = 50.0, 10.0  # calls a second: at first, and more for each that is answered
# A write that a lost reply would leave in doubt is a probe only if there has been no other for half the outage's age.
_SHORTEST_RISKY_INTERVAL, _LONGEST_RISKY_INTERVAL = 1.0, 2.5
_FRESH_SECONDS = 0.25  # stock botocore would still be retrying an attempt that failed so long ago


class Gate:
    """The failures in a row of one table, or with no table of the host."""

    def __init__(self, table: str | None) -> None:
        self.table, self.code = table, ""
        self.queue: Queue | None = None  # only during an outage and its ramp
        self.down = False
        self.since = 0.0  # the first failure in a row
        self._failures, self._calls = 0, set[int]()
        self._failing: set[Hashable] = set()
        self._tried_at: dict[Hashable, float] = {}  # the sorts that have not failed
        self._began = self._failed_at = self._risked_at = -math.inf
        self._announced: Outage | None = None  # an outage whose end nobody has seen

    @property
    def is_idle(self) -> bool:
        return not (self._failures or self.queue or self._announced)

    def has_failed(self, sort: Hashable) -> bool:
        return sort in self._failing

    def lets_try(self, sort: Hashable, now: float) -> bool:
        """Whether this request goes at once, to find out if the outage is about its sort too."""
        if not self.down or sort in self._failing or now < self._tried_at.get(sort, -math.inf) + 1 / _PROBES:
            return False
        self._tried_at[sort] = now
        return True

    def failed(self, call: int, sort: Hashable, code: str, not_before: float, now: float) -> Outage | None:
        """`call` is any number that tells one call from another. No outage starts before `not_before`."""
        self.forget_if_quiet(now)
        if not self._failures:
            self.since = now
            self._calls, self._failing, self._tried_at = set(), set(), {}
        self._failures += 1
        self._failing.add(sort)
        self.code, self._failed_at = code, now
        if len(self._calls) < _CALLS:
            self._calls.add(call)
        if self.down or self._failures < _FAILURES or len(self._calls) < _CALLS or now < not_before:
            return None
        self.down = True
        self.queue = self.queue or Queue(_PROBES, now)
        self.queue.set_rate(_PROBES, now)
        self.queue.empty(now)
        if self._announced:
            return None
        self._announced = Outage(True, now - self.since, self.table, code)
        self._began = self.since
        return self._announced

    def answered(self, now: float) -> Outage | None:
        if self.queue and self.queue.waiters:
            self.queue.set_rate(_RAMP_START if self.down else self.queue.rate + _RAMP_STEP, now)
        else:
            self.queue = None
        self.down, self._failures = False, 0
        announced, self._announced = self._announced, None
        return announced and announced._replace(started=False, seconds=now - self._began)

    def risky_wait(self, now: float) -> float:
        """Seconds until a risky write may be a probe. At zero it is taken to be one."""
        interval = min(max((now - self.since) / 2, _SHORTEST_RISKY_INTERVAL), _LONGEST_RISKY_INTERVAL)
        if (wait := max(self._failed_at, self._risked_at) + interval - now) > 0:
            return wait
        self._risked_at = now
        return 0.0

    def has_failed_since(self, moment: float) -> bool:
        """If not, the outage may have ended with nobody finding out."""
        return self._failed_at > moment - _FRESH_SECONDS

    def forget_if_quiet(self, now: float) -> None:
        """With no news for so long, the outage has probably ended."""
        if self._failures and now - self._failed_at > _QUIET_SECONDS:
            self.down, self._failures, self.queue = False, 0, None
