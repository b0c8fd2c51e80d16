"""How long to wait for one reply: short enough to cut a hung connection, never so short that a slow service fails.

Updated without a lock, on every call: a lost update only makes an estimate a little older.
"""

import math

_UNLEARNED = 1.0
_FLOOR, _FLOOR_FOR_MANY_ITEMS = 0.25, 0.75
_HEADROOM = 3.0  # times the slowest recent reply
_FADE = 0.99  # of that reply's weight, for each later one
_RUN = 3  # timeouts with no reply between them
_RUN_STRETCH = 4.0
_LAST_ATTEMPT = 2 / 3  # of a read's time, while nothing is answered
_RECENT_SECONDS = 10.0


class _Latency:
    __slots__ = ("floor", "last", "least", "peak", "seen_at", "typical")

    def __init__(self, operation: str, seconds: float) -> None:
        self.floor = _FLOOR if operation == "GetItem" else _FLOOR_FOR_MANY_ITEMS
        self.peak = self.typical = seconds
        self.last = self.least = self.seen_at = 0.0


class Timeouts:
    def __init__(self) -> None:
        self._latencies: dict[str, _Latency] = {}
        self._run: tuple[float, ...] = ()
        self._answered_at = self._timed_out_at = self._silent_since = -math.inf

    def answered(self, operation: str, seconds: float, now: float) -> None:
        self._answered_at = now
        latency = self._latencies.get(operation)
        if latency is None:
            latency = self._latencies[operation] = _Latency(operation, seconds)
        faded = latency.peak * _FADE
        latency.peak = seconds if seconds > faded else faded
        latency.typical += (seconds - latency.typical) * 0.2
        latency.least = seconds if seconds < latency.last else latency.last
        latency.last, latency.seen_at = seconds, now

    def timed_out(self, timeout: float, sent_at: float, now: float) -> None:
        if sent_at >= self._answered_at:  # while others were answered, it was the connection and not the service
            if not self._is_silent(sent_at):
                self._run, self._silent_since = (), sent_at
            self._run, self._timed_out_at = (*self._run[1 - _RUN :], timeout), now

    def recent(self, operation: str, now: float) -> tuple[float, float]:
        """The usual latency, and the lower of the last two, which one slow reply cannot raise. Zeros if stale."""
        latency = self._latencies.get(operation)
        return (latency.typical, latency.least) if latency and now - latency.seen_at < _RECENT_SECONDS else (0.0, 0.0)

    def choose(self, operation: str, reads: bool, left: float, budget: float, timed_out: float, now: float) -> float:
        """`left` is what remains of the call's `budget`, and `timed_out` its last timeout, if it had one."""
        latency = self._latencies.get(operation)
        if reads:
            timeout = _UNLEARNED if latency is None else latency.floor
        else:
            timeout = left / 2 if left > 2 * _FLOOR else _FLOOR
        if latency is not None and _HEADROOM * latency.peak > timeout:
            timeout = _HEADROOM * latency.peak
        if timed_out and reads:
            timeout = max(timeout, 2 * timed_out)
        if self._run and self._is_silent(now):
            if len(self._run) == _RUN:
                timeout = max(timeout, _RUN_STRETCH * max(self._run))
            # Slow, or cut off for a moment? Quick attempts would outlast a cut, but one long one must always be left.
            spare = left - _LAST_ATTEMPT * budget
            if reads and timeout > spare:
                return spare if spare > timed_out and now - self._silent_since < budget else left
        return timeout if timeout <= left / 2 else left  # cutting an attempt short is only worth it if one can follow

    def _is_silent(self, now: float) -> bool:
        """Whether the last news of the service, and recent news, is a timeout."""
        return self._answered_at < self._timed_out_at > now - _RECENT_SECONDS
