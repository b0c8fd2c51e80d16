"""The same handlers for aiobotocore. Only who sleeps, and how a timeout reaches the socket, differ."""

import asyncio
import importlib
import math
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

import aiohttp
from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError

from dynamo_retry import clock
from dynamo_retry.engine.turns import Waits
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.client import ClientHooks
from dynamo_retry.hooks.exchange import LATE_SECONDS, Exchange, current
from dynamo_retry.hooks.sockets import GRACE_SECONDS, finite, is_stale

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:  # aiohttp brings it. `wait_for` would lose a cancellation that comes with the result.
    from async_timeout import timeout


class AsyncClientHooks(ClientHooks):
    asynchronous = True

    async def _wait(self, waits: Waits, then: Callable[[], Any]) -> Any:
        try:
            with closing(waits):  # a cancelled task gives up its place in the queue
                for seconds in waits:
                    await self._transport.sleep(seconds)
        except asyncio.CancelledError:
            current.set(None)  # no after event fires, and under `asyncio.timeout` the task lives on
            raise
        return then()

    async def _send_batch(self, send: internals.Handler, model: Any, request_dict: dict[str, Any]) -> Any:
        try:
            return await send(model, request_dict)
        except Exception as error:
            return self._salvage(error, model, request_dict)

    def _install_transport(self, client: Any) -> None:
        http = internals.http_session(client)
        backend = next((_BACKENDS[cls.__name__] for cls in type(http).__mro__ if cls.__name__ in _BACKENDS), _Transport)
        self._transport = backend(http, client.meta.config.max_pool_connections or sys.maxsize)
        http.send = self._transport.send


class _Transport:
    """Any `http_session_cls` on asyncio.

    Calls queue for a connection here. Inside the HTTP library the wait would count as the service's, and a timeout
    would make a write ambiguous.
    """

    def __init__(self, http: Any, connections: int) -> None:
        self._send: Callable[[Any], Awaitable[Any]] = http.send
        self._slots: Any = asyncio.Semaphore(connections)
        self._answered = clock.now(), time.time()

    async def send(self, request: Any) -> Any:
        call = current.get()
        if call is None:
            return await self._send(request)
        try:
            if (now := clock.now()) - call.sent_at > LATE_SECONDS:
                call.start_late(now, excused=True)
            await (self._slots.acquire() if self._has_free_slot() else self._queue(call, now))
            try:
                response = await self._attempt(call, request)
            finally:
                self._slots.release()
        except asyncio.CancelledError:
            current.set(None)
            raise
        self._answered = clock.now(), time.time()
        return response

    async def sleep(self, seconds: float) -> None:
        await clock.sleep_async(seconds)

    async def _queue(self, call: Exchange, now: float) -> None:
        """A queue that moves is no fault of the service's: a huge `gather` is slow, but succeeds."""
        while True:
            try:
                await self._within(max(0, call.latest_start(now) - now), self._slots.acquire)
                break
            except (TimeoutError, asyncio.TimeoutError):
                moving, now = self._answered[0] > now, clock.now()
                call.start_late(now, excused=moving)
        try:
            call.start_late(clock.now(), excused=True)
        except TimeoutError:
            self._slots.release()
            raise

    async def _attempt(self, call: Exchange, request: Any) -> Any:
        seconds = min(call.connect_timeout + call.timeout, call.cutoff - call.sent_at) + GRACE_SECONDS
        try:
            return await self._within(seconds, lambda: self._send(request))
        except (TimeoutError, asyncio.TimeoutError) as error:
            raise ReadTimeoutError(endpoint_url=request.url, error=error) from None

    def _has_free_slot(self) -> bool:
        return not self._slots.locked()

    async def _within(self, seconds: float, start: Callable[[], Awaitable[Any]]) -> Any:
        async with timeout(finite(seconds)):
            return await start()


class _Aiohttp(_Transport):
    """The default, which can tell a timeout while connecting from a later one."""

    def __init__(self, http: Any, connections: int) -> None:
        super().__init__(http, connections)
        self._went_idle = False
        internals.skip_context_timeouts(http, current.get)
        internals.wrap_aiohttp_sessions(http, lambda session: _Session(session, self._prepare))

    def _attempt(self, call: Exchange, request: Any) -> Any:
        return self._send(request)

    def _prepare(self, call: Exchange, session: Any) -> aiohttp.ClientTimeout:
        # After a pause every pooled connection is suspect, also when a read has since proved one of them.
        self._went_idle = self._went_idle or is_stale(self._answered, (call.sent_at, time.time()))
        if self._went_idle and call.needs_fresh_connection:
            self._went_idle = False
            for connection in internals.idle_aiohttp_connections(session):
                connection.close()
        left = call.cutoff - call.sent_at
        return aiohttp.ClientTimeout(
            total=finite(left + GRACE_SECONDS),  # later than the others, which tell whether the request was sent
            connect=finite(left),  # with DNS
            sock_connect=finite(call.connect_timeout),
            sock_read=finite(call.timeout),
            ceil_threshold=math.inf,
        )


class _Session:
    def __init__(self, session: Any, prepare: Callable[[Exchange, Any], aiohttp.ClientTimeout]) -> None:
        self._session, self._prepare = session, prepare

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def request(self, *args: Any, **kwargs: Any) -> Any:
        if call := current.get():
            kwargs["timeout"] = self._prepare(call, self._session)
        return self._session.request(*args, **kwargs)


class _Httpx(_Transport):
    """It also runs on trio, so it waits through anyio, which httpx brings."""

    def __init__(self, http: Any, connections: int) -> None:
        super().__init__(http, connections)
        self._anyio = importlib.import_module("anyio")
        self._slots = self._anyio.Semaphore(connections)
        self._on_trio = self._anyio.get_cancelled_exc_class() is not asyncio.CancelledError

    async def sleep(self, seconds: float) -> None:
        await (self._anyio.sleep if self._on_trio else clock.sleep_async)(seconds)

    async def _attempt(self, call: Exchange, request: Any) -> Any:
        try:
            return await super()._attempt(call, request)
        except ConnectTimeoutError as error:
            if type(error.kwargs.get("error")).__name__ == "WriteTimeout":  # what was buffered may yet arrive
                raise ReadTimeoutError(**error.kwargs) from None
            raise

    def _has_free_slot(self) -> bool:
        return bool(self._slots.value)

    async def _within(self, seconds: float, start: Callable[[], Awaitable[Any]]) -> Any:
        with self._anyio.fail_after(finite(seconds)):
            return await start()


_BACKENDS: dict[str, type[_Transport]] = {"AIOHTTPSession": _Aiohttp, "HttpxSession": _Httpx}
