"""Every private attribute of botocore and the HTTP libraries that the library touches. A test looks for each one."""

import copy
import inspect
import uuid
import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace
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
    """The account, or else the access key. Read from the fields, since the properties may fetch new credentials.

    Credentials that have not been fetched yet show neither, so the answer is kept for the session's other clients.
    """
    fields = getattr(client._request_signer._credentials, "__dict__", {})
    known = filter(None, map(fields.get, ("account_id", "_account_id", "access_key", "_access_key")))
    account: Hashable = fields.setdefault("dynamo_retry_account", next(known, None) or str(uuid.uuid4()))
    return account


def endpoint(client: Any) -> Any:
    return client._endpoint


def http_session(client: Any) -> Any:
    return client._endpoint.http_session


def content(http_response: Any) -> bytes:
    """The body that has been read. aiobotocore's `content` would have to be awaited."""
    return getattr(http_response, "_content", None) or b""


def set_status(http_response: Any, status: int) -> None:
    http_response.status_code = status


def wrap_method(owner: Any, name: str, wrapper: Handler) -> None:
    """On this one object, `wrapper(method, *arguments)` goes around the method.

    The class's method is looked up on each call, so that what a tracer or a test later puts there still runs. It is
    bound as Python would bind it, which for a Mock is not at all.
    """
    reference, cls = weakref.ref(owner), type(owner)  # no cycle, so that a dropped client closes its sockets at once

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        method = getattr(cls, name)
        return wrapper(method.__get__(reference(), cls) if hasattr(method, "__get__") else method, *args, **kwargs)

    vars(owner).setdefault(name, wrapped)  # a test's own mock stays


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


def remember_pools(http: Any) -> None:
    """urllib3 works out a URL's pool anew for each request. Remembering it pays for half of the plugin's CPU."""
    pools: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def connection_from_url(find: Handler, url: str) -> Any:
        pool = pools.get(url)
        if pool is None or pool.pool is None:  # the second, once it has been closed
            pool = pools[url] = find(url)
        return pool

    wrap_method(http._manager, "connection_from_url", connection_from_url)


def remember_proxies(http: Any) -> None:
    """Likewise, aiobotocore parses the URL twice for each request to find its proxy, which never changes."""
    config = http._proxy_config
    config.proxy_url_for = lru_cache(config.proxy_url_for)
    headers_for = lru_cache(config.proxy_headers_for)
    config.proxy_headers_for = lambda url: dict(headers_for(url))  # the caller adds to them


def wrap_aiohttp_connect(http: Any, wrapper: Handler) -> None:
    """`wrapper(connector, connect, *arguments)` goes around the `connect` of each connector that `http` makes."""

    def wrap(connector: Any) -> Any:
        connector.connect = partial(wrapper, connector, connector.connect)
        return connector

    async def wrap_when_made(making: Awaitable[Any]) -> Any:
        return wrap(await making)

    def create_connector(create: Handler, *args: Any) -> Any:
        made = create(*args)
        return wrap_when_made(made) if inspect.isawaitable(made) else wrap(made)  # aiobotocore 2 does not await it

    for session in (http._sessions or {}).values():
        wrap(session.connector)
    wrap_method(http, "_create_connector", create_connector)


def share_read_timer(protocol: Any, set_alarm: Handler, clear_alarm: Handler) -> None:
    """aiohttp makes and cancels two timers for each request, at 3% of a call's CPU. The client's alarm does as well."""
    time_out = protocol._on_read_timeout
    timer = SimpleNamespace(cancel=partial(clear_alarm, time_out))

    def reschedule() -> None:
        protocol._read_timeout_handle = timer  # aiohttp cancels this when the reply is complete
        if protocol._read_timeout:
            set_alarm(time_out, protocol._read_timeout)
        else:
            clear_alarm(time_out)

    protocol._reschedule_timeout = reschedule


@contextmanager
def one_more_connection(connector: Any) -> Iterator[None]:
    more = 1 if connector._limit else 0  # zero means no limit
    connector._limit += more
    try:
        yield
    finally:
        connector._limit -= more


def omit_ttl(context: dict[str, Any]) -> None:
    """From the call's next `amz-sdk-request` header. botocore has computed it in two ways, and neither for a stream."""
    retries = context.setdefault("retries", {})
    retries.pop("ttl", None)
    retries.pop("last_response_date", None)
    retries["has_streaming_input"] = True
