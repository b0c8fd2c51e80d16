"""What botocore's request context cannot ask of a synchronous connection: a timeout for connecting, an end to a reply
that drips, and a fresh connection for a write that must not meet a stale one.
"""

import functools
import http.client
import math
import os
import socket
import time
from typing import Any

from botocore.httpsession import URLLib3Session
from urllib3 import Timeout

from dynamo_retry import clock
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.exchange import LATE_SECONDS, current

_IDLE_SECONDS = 5.0
GRACE_SECONDS = 0.1  # to take what has arrived already, when this process was the slow one


def install(client: Any) -> None:
    http_session = internals.http_session(client)
    if not isinstance(http_session, URLLib3Session):  # the caller's own
        return
    classes = internals.pool_classes(http_session)
    classes.update({scheme: _limited(pool) for scheme, pool in classes.items()})
    internals.skip_context_timeouts(http_session, current.get)
    http_session.close()  # drops the pools that were made before


@functools.cache
def _limited(pool: type) -> type:
    return type(pool.__name__, (_PoolMixin, pool), {})


class _OurTimeout(Timeout):
    pass


class _PoolMixin:
    def _get_timeout(self, timeout: Any) -> Any:
        call = current.get()
        if call is None:
            return super()._get_timeout(timeout)  # type: ignore[misc]
        if type(timeout) is _OurTimeout:  # asked a second time, with our first answer
            return timeout
        return _OurTimeout(connect=finite(call.connect_timeout), read=finite(call.timeout))

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection, call = super()._get_conn(timeout), current.get()  # type: ignore[misc]
        now = (call.sent_at if call else clock.now()), time.time()
        last_used = getattr(connection, "last_used", None)
        if last_used is None:
            internals.set_response_class(connection, _Response)
        else:
            inherited = connection.process != os.getpid()  # after a fork, the parent has it too
            if inherited or (call and not call.reads and is_stale(last_used, now) and call.needs_fresh_connection):
                connection.close()
        connection.last_used, connection.process = now, os.getpid()
        return connection

    def _prepare_proxy(self, connection: Any) -> None:
        try:
            super()._prepare_proxy(connection)  # type: ignore[misc]
        except Exception:
            _failed_to_connect()
            raise

    def _validate_conn(self, connection: Any) -> None:
        """Makes the TLS handshake, and is the last step before the request is written."""
        call = current.get()
        if call is not None and (now := clock.now()) - call.sent_at > LATE_SECONDS:
            call.start_late(now, excused=True)
        try:
            super()._validate_conn(connection)  # type: ignore[misc]
        except Exception:
            _failed_to_connect()
            raise


def _failed_to_connect() -> None:
    """The errors of a handshake or a tunnel look like those that come after the request was sent."""
    if call := current.get():
        call.connecting = True


def is_stale(last_used: tuple[float, float], now: tuple[float, float]) -> bool:
    """By the wall clock too, since the monotonic one may stand still while a machine is suspended."""
    return now[0] - last_used[0] > _IDLE_SECONDS or now[1] - last_used[1] > _IDLE_SECONDS


def finite(seconds: float) -> float | None:
    return seconds if seconds < math.inf else None


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if type(self.fp.raw) is socket.SocketIO and (call := current.get()):
            reader: Any = self.fp.raw
            reader.__class__ = _Reader  # a wrapper around it would cost 1% of a small call
            reader.limits = sock, call.timeout, call.cutoff


class _Reader(socket.SocketIO):
    """A socket's timeout starts again with every byte. This one also ends at the call's deadline."""

    limits: tuple[socket.socket, float, float]

    def readinto(self, buffer: Any) -> Any:
        sock, timeout, cutoff = self.limits
        if (left := cutoff - clock.now()) < timeout:
            if left < -GRACE_SECONDS:
                raise TimeoutError("the deadline passed while the reply was being read")
            sock.settimeout(max(left, 0.001))
        return super().readinto(buffer)
