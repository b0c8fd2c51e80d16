"""An asyncio request on its connection: waits out silence, and races a silent read against a second copy.

The first attempt runs in the caller's own task, watched by an alarm. Only a copy gets a task of its own.
"""

import asyncio
import contextlib
import math
import socket
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Protocol

from botocore.exceptions import ConnectionClosedError, ReadTimeoutError

from dynamo_retry import clock
from dynamo_retry.hooks import silence
from dynamo_retry.hooks.aio_alarm import Alarm
from dynamo_retry.hooks.wire import Wire
from dynamo_retry.policy.classification import DeadConnection

Send = Callable[[Any], Awaitable[Any]]

_TIMER_ERROR = 0.002  # seconds by which one may fire early
_LEAST_GRACE = 0.005  # seconds; a reply that has arrived takes a few turns of the loop to reach its task
_COUNTS_CANCELLATIONS = sys.version_info >= (3, 11)


class Backend(Protocol):
    """An HTTP library. It calls a leg's `depart()` once that has a connection."""

    alarm: Alarm

    def send_first(self, leg: "Leg", send: Send, request: Any) -> Awaitable[Any]: ...

    def send_copy(self, leg: "Leg", send: Send, request: Any) -> Awaitable[Any]:
        """Gives None if no copy may be sent."""


class Connection:
    """One of the HTTP library's connections, where that shows them."""

    def __init__(self, transport: Any, now: silence.Moment) -> None:
        self._transport, self.socket, self._used = transport, transport.get_extra_info("socket"), now

    def check_out(self, leg: "Leg", now: silence.Moment) -> bool:
        """False if it has been idle for too long."""
        used, self._used = self._used, now
        return not silence.is_too_idle(used, now, leg.wire.attempt, leg.is_copy)

    def reset(self) -> None:
        """asyncio would go on writing what is buffered. One that is not closing is back in the pool, and stays."""
        if self._transport.is_closing():
            silence.reset_on_close(self.socket)
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)


class Leg:
    """One copy of a request, on one connection."""

    is_copy = True
    _connection: Connection | None = None

    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    def depart(self, connection: Connection | None, now: float) -> None:
        self._connection = connection

    def fail_to_connect(self) -> None:
        if not (self.is_copy or self._connection):
            self.wire.fail_to_connect()

    def reset(self) -> None:
        if self._connection:
            self._connection.reset()


class Sending(Leg):
    """The first attempt."""

    is_copy = False
    _task: Any = None  # the caller's, while that waits here
    _queue_timer: asyncio.TimerHandle | None = None
    _copy: "asyncio.Task[Any] | None" = None
    _interruption: Callable[[], Any] | None = None  # why it was interrupted: returns a response, or raises
    _excused = False
    _silent = _planned = 0.0
    _timeout = math.inf

    def __init__(self, wire: Wire, request: Any, send: Send, backend: Backend) -> None:
        self.wire, self._request, self._send, self._backend = wire, request, send, backend
        self._cutoff, self._hedge_after = wire.attempt.cutoff, wire.attempt.permit.hedge_after
        if wire.attempt.rules.shortens_timeout and not hasattr(request, "context"):
            self._timeout = wire.attempt.rules.read_timeout  # before botocore 1.43.68, the HTTP library cannot be told

    async def run(self) -> Any:
        """It is interrupted as `asyncio.timeout` would do it, which Python 3.10 does not have."""
        token, self._task = current.set(self), asyncio.current_task()
        cancellations = self._task.cancelling() if _COUNTS_CANCELLATIONS else 0
        if self._cutoff < math.inf:
            self._take_over_deadline()
        try:
            try:
                return await self._backend.send_first(self, self._send, self._request)
            except BaseException as error:
                self.reset()
                if isinstance(error, Exception) and self._copy and (response := await self._copy):
                    return response
                raise
        except (asyncio.CancelledError, Exception):
            if self._interruption is None or (_COUNTS_CANCELLATIONS and self._task.uncancel() > cancellations):
                raise
            return self._interruption()
        finally:
            current.reset(token)
            self._task = None
            self._backend.alarm.clear(self._look)
            if self._queue_timer:
                self._queue_timer.cancel()
            if self._copy and self._copy.cancel():
                await asyncio.wait([self._copy])

    def depart(self, connection: Connection | None, now: float) -> None:
        self.wire.depart(now)
        self._connection = connection
        if self._queue_timer:
            self._queue_timer.cancel()
        self._plan(now)

    def _take_over_deadline(self) -> None:
        """From the HTTP library, whose timer would fire after a freeze though the reply has arrived."""
        self._queue_timer = asyncio.get_running_loop().call_later(self._cutoff - clock.now(), self._give_up)
        timeout = self.wire.attempt.rules.read_timeout
        getattr(self._request, "context", {})["read_timeout"] = timeout if timeout < math.inf else None

    def _give_up(self) -> None:
        """It never got a connection."""
        self._interrupt(lambda: _raise(self.wire.give_up()))

    def _plan(self, now: float) -> None:
        silent, until = self._silent, min(self._hedge_after, self._timeout)
        self._planned = min(until, silent + self._cutoff - now, silent + silence.until_next_check(silent))
        self._backend.alarm.set(self._look, self._planned - silent)

    def _look(self) -> None:
        """Counts the silence that was planned, and not the time that a blocked event loop added."""
        now, self._silent = clock.now(), self._planned
        late = now - self._cutoff + _TIMER_ERROR
        if late >= 0 and not self._excused:  # the reply may be waiting to be read
            self._cutoff, self._excused = now + min(_LEAST_GRACE + late, silence.GRACE_SECONDS), True
        if now >= self._cutoff - _TIMER_ERROR or self._silent >= self._timeout:
            self._interrupt(lambda: _raise(ReadTimeoutError(endpoint_url=self._request.url, error=TimeoutError())))
        elif self._connection and silence.is_dead(self._connection.socket, self._silent, self.wire.attempt):
            error = ConnectionClosedError(endpoint_url=self._request.url, request=self._request, error=DeadConnection())
            self._interrupt(lambda: _raise(error))
        else:
            if self._silent >= self._hedge_after:
                self._hedge_after, self._copy = math.inf, asyncio.ensure_future(self._race())
            self._plan(now)

    async def _race(self) -> Any:
        """The copy's response if it is good, and otherwise None."""
        leg = Leg(self.wire)
        current.set(leg)
        try:
            response = await self._backend.send_copy(leg, self._send, self._request)
            if response and self.wire.offer_copy(response, await response.content):
                self._interrupt(lambda: response)
                return response
        except BaseException as error:
            leg.reset()
            if not isinstance(error, Exception):
                raise
        return None

    def _interrupt(self, outcome: Callable[[], Any]) -> None:
        if self._task and not self._interruption:
            self._interruption = outcome
            self._task.cancel()


def _raise(error: Exception) -> None:
    raise error


current: ContextVar[Leg | None] = ContextVar("dynamo_retry.leg", default=None)
