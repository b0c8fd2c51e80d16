"""Puts `aio_sending.py` under aiobotocore's HTTP backends."""

import asyncio
import importlib
import math
import sys
import time
from typing import Any

from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError

from dynamo_retry import clock
from dynamo_retry.hooks import aio_sending, internals, wire
from dynamo_retry.hooks.aio_alarm import Alarm
from dynamo_retry.hooks.aio_sending import Connection, Send, Sending

_KEY = "dynamo_retry.connection"


def install(http: Any, connections: int | None) -> "Transport":
    backends = {cls.__name__ for cls in type(http).__mro__}
    backend = _Aiohttp if "AIOHTTPSession" in backends else Transport
    if "HttpxSession" in backends:
        on_asyncio = importlib.import_module("anyio").get_cancelled_exc_class() is asyncio.CancelledError
        backend = Transport if on_asyncio else _Trio
    transport = backend(http, connections or sys.maxsize)
    internals.wrap_method(http, "send", transport.send)
    return transport


class Transport:
    """Any backend on asyncio.

    Calls queue for a connection here. Inside the HTTP library that wait would pass for the service's silence, and a
    deadline that ended it would leave a write in doubt.
    """

    def __init__(self, http: Any, connections: int) -> None:
        self.alarm = Alarm()
        self._slots: Any = asyncio.Semaphore(connections)

    def send(self, send: Send, request: Any) -> Any:
        if (sent := wire.current.get()) is None:
            return send(request)
        sent.hand_over()
        return Sending(sent, request, send, self).run()

    async def sleep(self, seconds: float) -> None:
        await clock.sleep_async(seconds)

    async def send_first(self, leg: Any, send: Send, request: Any) -> Any:
        async with self._slots:
            leg.depart(None, clock.now())
            return await _with_late_writes(send, request)

    async def send_copy(self, leg: Any, send: Send, request: Any) -> Any:
        if self._slots.locked() or not leg.wire.take_copy(clock.now()):
            return None
        return await self.send_first(leg, send, request)


class _Aiohttp(Transport):
    """The default. Its connector shows when a request gets its connection, and which."""

    def __init__(self, http: Any, connections: int) -> None:
        self.alarm = Alarm()
        internals.wrap_aiohttp_connect(http, self._connect)
        internals.remember_proxies(http)

    def send_first(self, leg: Any, send: Send, request: Any) -> Any:
        return send(request)

    async def send_copy(self, leg: Any, send: Send, request: Any) -> Any:
        return await send(request) if leg.wire.take_copy(clock.now()) else None

    async def _connect(self, connector: Any, connect: internals.Handler, *args: Any, **kwargs: Any) -> Any:
        leg = aio_sending.current.get()
        if leg is None:
            return await connect(*args, **kwargs)
        while True:
            try:
                if leg.is_copy:
                    with internals.one_more_connection(connector):  # the others may be just as silent
                        connection = await connect(*args, **kwargs)
                else:
                    connection = await connect(*args, **kwargs)
            except Exception:
                leg.fail_to_connect()
                raise
            now, notes = (clock.now(), time.time()), vars(connection.protocol)  # only the protocol is pooled
            if (own := notes.get(_KEY)) is None:
                own = notes[_KEY] = Connection(connection.transport, now)
                internals.share_read_timer(connection.protocol, self.alarm.set, self.alarm.clear)
            if own.check_out(leg, now):
                break
            connection.close()
        try:
            leg.depart(own, now[0])
        except TimeoutError:
            connection.release()
            raise
        return connection


class _Trio(Transport):
    """httpx on trio, which waits through anyio. It keeps to the time limits, and sends no copies."""

    def __init__(self, http: Any, connections: int) -> None:
        self._anyio = importlib.import_module("anyio")
        self._slots = self._anyio.Semaphore(connections)

    async def sleep(self, seconds: float) -> None:
        await self._anyio.sleep(seconds)

    async def send(self, send: Send, request: Any) -> Any:
        if (sent := wire.current.get()) is None:
            return await send(request)
        sent.hand_over()
        departed = False
        with self._anyio.move_on_after(None if sent.attempt.cutoff == math.inf else sent.attempt.cutoff - clock.now()):
            async with self._slots:
                sent.depart(clock.now())
                departed = True
                return await _with_late_writes(send, request)
        raise ReadTimeoutError(endpoint_url=request.url, error=TimeoutError()) if departed else sent.give_up()


async def _with_late_writes(send: Send, request: Any) -> Any:
    """aiobotocore takes httpx's timeout in writing for one in connecting, but what was buffered may yet arrive."""
    try:
        return await send(request)
    except ConnectTimeoutError as error:
        if type(error.kwargs.get("error")).__name__ == "WriteTimeout":
            raise ReadTimeoutError(**error.kwargs) from None
        raise
