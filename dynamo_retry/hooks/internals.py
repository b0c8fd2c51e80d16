"""Every private attribute of botocore and aiobotocore that the library touches. A test looks for each one."""

import copy
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

Handler = Callable[..., Any]


def inner_session(session: Any) -> Any:
    """The botocore session in a boto3 or aioboto3 one."""
    return session._session


def session_token(session: Any) -> Any:
    """An object that one session shares with all its clients, and with nothing else. A loader may be shared."""
    return session._get_internal_component("exceptions_factory")


def session_token_of(client: Any) -> Any:
    return client._exceptions_factory


def is_built(client_or_session: Any) -> bool:
    """False for one that another thread is still constructing, or whose constructor failed."""
    return not {"_exceptions_factory", "_internal_components"}.isdisjoint(vars(client_or_session))


def account_of(client: Any) -> Hashable:
    """The account, or else the access key. Read from the fields, since the properties may fetch new credentials."""
    fields = getattr(client._request_signer._credentials, "__dict__", {})
    return next(filter(None, map(fields.get, ("account_id", "_account_id", "access_key", "_access_key"))), id(fields))


def http_session(client: Any) -> Any:
    return client._endpoint.http_session


def wrap_requests(client: Any, operations: Container[str], wrapper: Handler) -> None:
    """For these operations, `wrapper(send, model, request_dict)` goes around botocore's whole retry loop."""
    reference = weakref.ref(client._endpoint)  # no cycle, so that a dropped client closes its sockets at once

    def make_request(model: Any, request_dict: Any) -> Any:
        endpoint: Any = reference()
        if model.name in operations:
            return wrapper(partial(type(endpoint).make_request, endpoint), model, request_dict)
        return type(endpoint).make_request(endpoint, model, request_dict)

    vars(client._endpoint).setdefault("make_request", make_request)  # a test's own mock stays


@contextmanager
def editing_events(client: Any) -> Iterator[Any]:
    """Yields a copy of the client's emitter and then swaps it in, so no thread meets half of the changes."""
    emitter = copy.copy(client.meta.events._emitter)
    yield emitter
    client.meta.events._emitter = emitter


def handler_with_id(client: Any, unique_id: str) -> Handler | None:
    handler: Handler | None = client.meta.events._emitter._unique_id_handlers.get(unique_id, {}).get("handler")
    return handler


def take_handler(emitter: Any, event: str, name: str) -> Handler | None:
    """Unregisters one of botocore's own handlers, if this release and retry mode have it."""
    handlers: Iterable[Handler] = emitter._handlers.prefix_search(event)
    handler = next((each for each in handlers if getattr(each, "__name__", None) == name), None)
    if handler:
        emitter.unregister(event, handler)
    return handler


def pool_classes(http: Any) -> dict[str, type]:
    """The dict that the session's pool managers make their pools from."""
    classes: dict[str, type] = http._pool_classes_by_scheme
    return classes


def set_response_class(connection: Any, response_class: type) -> None:
    connection.response_class = connection._original_response_cls = response_class


def skip_context_timeouts(http: Any, when: Callable[[], object]) -> None:
    """botocore 1.43.68 and later would build a timeout from the context, only for ours to replace it."""
    if build := getattr(type(http), "_get_request_timeout", None):
        session = weakref.proxy(http)
        http._get_request_timeout = lambda request: None if when() else build(session, request)


def idle_aiohttp_connections(session: Any) -> list[Any]:
    """Nothing public closes only these."""
    return [protocol for idle in getattr(session.connector, "_conns", {}).values() for protocol, _ in idle]


def wrap_aiohttp_sessions(http: Any, wrap: Callable[[Any], Any]) -> None:
    get_session = http._get_session

    async def get_wrapped(*args: Any) -> Any:
        return wrap(await get_session(*args))

    http._get_session = get_wrapped
