"""One timer for all of a client's requests. A timer for each would cost a healthy call 2% more CPU."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context


class Alarm:
    """Calls back those that are due. It looks through them all each time, so it is for as many as have a connection."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due: dict[Callable[[], None], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf

    def set(self, callback: Callable[[], None], seconds: float) -> None:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # the client was closed, and opened on another
            self._loop, self._timer, self._rings_at = loop, None, math.inf
        self._due[callback] = when = loop.time() + seconds
        if when < self._rings_at:
            self._ring_at(when)

    def clear(self, callback: Callable[[], None]) -> None:
        self._due.pop(callback, None)

    def _ring_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        # An empty context, so that the timer does not keep the first caller's.
        self._rings_at, self._timer = when, self._loop.call_at(when, self._ring, context=Context())

    def _ring(self) -> None:
        now, self._rings_at = max(self._loop.time(), self._rings_at), math.inf
        for callback in [each for each, when in self._due.items() if when <= now]:
            del self._due[callback]
            callback()
        if self._due:
            self._ring_at(min(self._due.values()))
