"""The same handlers for aiobotocore. Only who sleeps, and how a timeout reaches the socket, differ."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from typing import Any

import aiohttp
from botocore.exceptions import ConnectTimeoutError

from dynamo_retry import clock
from dynamo_retry.engine.turns import Waits
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.client import ClientHooks
from dynamo_retry.hooks.exchange import Exchange, current
from dynamo_retry.hooks.sockets import finite


class AsyncClientHooks(ClientHooks):
    asynchronous = True

    async def _wait(self, waits: Waits, then: Callable[[], Any]) -> Any:
        with closing(waits):  # a cancelled task gives up its place in the queue
            for seconds in waits:
                await clock.sleep_async(seconds)
        return then()

    def _content(self, body: bytes) -> Any:
        return _Ready(body)

    def _install_transport(self, client: Any) -> None:
        http = internals.http_session(client)
        internals.wrap_aiohttp_sessions(http, _TimedSession)
        http.send = _one_for_each_connection(http.send, client.meta.config.max_pool_connections or math.inf)


class _Ready:
    """An awaitable that can be awaited twice."""

    def __init__(self, value: bytes) -> None:
        self._value = value

    def __await__(self) -> Generator[None, None, bytes]:
        yield from ()
        return self._value


class _TimedSession:
    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def request(self, *args: Any, **kwargs: Any) -> Any:
        if call := current.get():
            kwargs["timeout"] = aiohttp.ClientTimeout(
                # A little later than the other two, which tell whether the request was sent.
                total=finite(call.cutoff - call.sent_at + 0.01),
                sock_connect=finite(call.connect_timeout),
                sock_read=finite(call.timeout),
                ceil_threshold=math.inf,
            )
        return self._session.request(*args, **kwargs)


def _one_for_each_connection(send: Callable[[Any], Awaitable[Any]], connections: float) -> Callable[[Any], Any]:
    """Queue here and not inside aiohttp, where the wait would count as the service's and make a write ambiguous."""
    slots = asyncio.Semaphore(int(min(connections, 2**30)))

    async def send_in_turn(request: Any) -> Any:
        call = current.get()
        if call is None:
            return await send(request)
        if not slots.locked():
            await slots.acquire()
        elif not await _acquire_in_time(slots, call):
            raise ConnectTimeoutError(endpoint_url=request.url, error="no connection of the client's pool came free")
        try:
            return await send(request)
        finally:
            slots.release()

    return send_in_turn


async def _acquire_in_time(slots: asyncio.Semaphore, call: Exchange) -> bool:
    """Under the default deadline, a queue that moves costs a call nothing: a huge `gather` is slow, but succeeds."""
    patient = call.settings.deadline == "auto"
    while True:
        start = clock.now()
        try:
            await asyncio.wait_for(slots.acquire(), finite(max(0, call.latest_start(start) - start)))
            acquired = True
        except asyncio.TimeoutError:
            acquired = False
        now = clock.now()
        if patient and (acquired or call.endpoint.timeouts.typical(call.operation, now)):
            call.restart_deadline(call.progressed_at + now - call.sent_at)
        call.begin_attempt(now)
        if acquired or call.latest_start(now) - now < 0.01:
            return acquired
