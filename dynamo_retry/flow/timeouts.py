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
_RECENT_SECONDS = 10.0


class _Latency:
    __slots__ = ("floor", "peak", "seen_at", "typical")

    def __init__(self, operation: str, seconds: float) -> None:
        self.floor = _FLOOR if operation == "GetItem" else _FLOOR_FOR_MANY_ITEMS
        self.peak = self.typical = seconds
        self.seen_at = 0.0


class Timeouts:
    def __init__(self) -> None:
        self._latencies: dict[str, _Latency] = {}
        self._run: tuple[float, ...] = ()
        self._answered_at = self._timed_out_at = -math.inf

    def answered(self, operation: str, seconds: float, now: float) -> None:
        self._answered_at = now
        latency = self._latencies.get(operation)
        if latency is None:
            latency = self._latencies[operation] = _Latency(operation, seconds)
        faded = latency.peak * _FADE
        latency.peak = seconds if seconds > faded else faded
        latency.typical += (seconds - latency.typical) * 0.2
        latency.seen_at = now

    def timed_out(self, timeout: float, sent_at: float, now: float) -> None:
        if sent_at >= self._answered_at:  # while others were answered, it was the connection and not the service
            earlier = self._run[1 - _RUN :] if self._is_silent(sent_at) else ()
            self._run, self._timed_out_at = (*earlier, timeout), now

    def typical(self, operation: str, now: float) -> float:
        """The usual latency, or zero if none was seen lately."""
        latency = self._latencies.get(operation)
        return latency.typical if latency and now - latency.seen_at < _RECENT_SECONDS else 0.0

    def choose(self, operation: str, reads: bool, left: float, timed_out: float, now: float) -> float:
        """`timed_out` is this call's last timeout, if it had one."""
        latency = self._latencies.get(operation)
        needed = 0.0 if latency is None else _HEADROOM * latency.peak
        stretched = len(self._run) == _RUN and self._is_silent(now)
        if stretched:
            needed = max(needed, _RUN_STRETCH * max(self._run))
        if reads:
            timeout = max(needed, _UNLEARNED if latency is None else latency.floor, 2 * timed_out)
        else:
            timeout = max(needed, _FLOOR, left / 2)
        # Cutting an attempt short is only worth it if another can follow: a much longer one, if all seems slow.
        return timeout if timeout * (4 if stretched and reads else 2) <= left else left

    def _is_silent(self, now: float) -> bool:
        """Whether the last news of the service, and recent news, is a timeout."""
        return self._answered_at < self._timed_out_at > now - _RECENT_SECONDS
