"""While an endpoint fails nearly every attempt, lets only a few probes through, and afterwards resumes on a ramp."""

from dynamo_retry.flow.line import Line

_FAILURES, _CALLS = 10, 2  # in a row; one call's own retries are no outage
_QUIET_SECONDS = 30.0  # failures further apart than this are not one outage
_PROBES = 4.0  # a second
_RAMP_START, _RAMP_STEP = 50.0, 10.0  # calls a second: at first, and more for each that is answered


class Gate:
    def __init__(self) -> None:
        self.line: Line | None = None  # only during an outage and its ramp
        self.down = False
        self.failures = 0
        self.since = 0.0
        self._last_failure = 0.0
        self._calls: set[int] = set()

    def failed(self, call: int, now: float) -> bool:
        """True if this starts an outage."""
        self.forget_if_quiet(now)
        if not self.failures:
            self.since = now
            self._calls.clear()
        self.failures += 1
        self._last_failure = now
        if len(self._calls) < _CALLS:
            self._calls.add(call)
        if self.down or self.failures < _FAILURES or len(self._calls) < _CALLS:
            return False
        self.down = True
        self.line = self.line or Line(_PROBES, now)
        self.line.set_rate(_PROBES, now)
        self.line.empty(now)
        return True

    def answered(self, now: float) -> bool:
        """True if this ends an outage."""
        was_down, self.down, self.failures = self.down, False, 0
        if self.line and self.line.waiters:
            self.line.set_rate(_RAMP_START if was_down else self.line.rate + _RAMP_STEP, now)
        else:
            self.line = None
        return was_down

    def forget_if_quiet(self, now: float) -> None:
        if self.failures and now - self._last_failure > _QUIET_SECONDS:
            self.answered(now)
