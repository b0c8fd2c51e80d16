"""The same handlers for aiobotocore. Only who sleeps, and the transport, differ."""

import inspect
from collections.abc import Callable
from typing import Any

from dynamo_retry.flow.messages import Describe, Wait
from dynamo_retry.hooks import aio_transports, internals, wire
from dynamo_retry.hooks.client import ClientHooks, settings_for
from dynamo_retry.hooks.driver import Driver


class AsyncClientHooks(ClientHooks):
    """Where a handler has to wait it returns a coroutine, which aiobotocore awaits."""

    asynchronous = True

    async def _make_request(self, make_request: internals.Handler, model: Any, request_dict: dict[str, Any]) -> Any:
        if waiting := self._begin(model, request_dict):
            await waiting
        while True:
            try:
                return await make_request(model, request_dict)
            except Exception as error:
                response = self._recover(error, request_dict)
                if response := await response if inspect.isawaitable(response) else response:
                    return response
            except BaseException:
                wire.current.set(None)  # no after event fires, and under `asyncio.timeout` the task lives on
                raise

    async def _perform(self, driver: Driver, step: Wait | Describe | None, then: Callable[[], Any]) -> Any:
        try:
            while step:
                answer = self._transport.sleep(step.seconds) if isinstance(step, Wait) else self._describe(step)
                step = driver.advance(await answer)
        except BaseException:
            driver.close()
            raise
        return then()

    async def _describe(self, step: Describe) -> Any:
        try:
            with settings_for(step):
                return await self._client().describe_table(TableName=step.table)
        except Exception as error:
            return error

    def _install_transport(self, client: Any) -> None:
        self._transport = aio_transports.install(
            internals.http_session(client), client.meta.config.max_pool_connections
        )
