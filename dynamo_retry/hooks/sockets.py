"""What botocore's request context cannot ask of a synchronous connection: a timeout for connecting, an end to a reply
that drips, and a fresh connection for a write that must not meet a stale one.
"""

import functools
import http.client
import io
import math
import time
from typing import Any

from urllib3 import Timeout

from dynamo_retry import clock
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.exchange import LATE_SECONDS, current

_IDLE_SECONDS = 5.0
GRACE_SECONDS = 0.1  # to take what has arrived already, when this process was the slow one


def install(client: Any) -> None:
    http_session = internals.http_session(client)
    classes = internals.pool_classes(http_session)
    classes.update({scheme: _limited(pool) for scheme, pool in classes.items()})
    http_session.close()  # drops the pools that were made before


@functools.cache
def _limited(pool: type) -> type:
    return type(pool.__name__, (_PoolMixin, pool), {})


class _PoolMixin:
    def _get_timeout(self, timeout: Any) -> Any:
        call = current.get()
        if call is None:
            return super()._get_timeout(timeout)  # type: ignore[misc]
        return Timeout(connect=finite(call.connect_timeout), read=finite(call.timeout))

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection, call = super()._get_conn(timeout), current.get()  # type: ignore[misc]
        idle_since = getattr(connection, "idle_since", None)
        if idle_since is None:
            internals.set_response_class(connection, _Response)
        elif is_stale(idle_since) and call is not None and call.needs_fresh_connection:
            connection.close()
        return connection

    def _put_conn(self, connection: Any) -> None:
        if connection is not None:
            connection.idle_since = clock.now(), time.time()
        super()._put_conn(connection)  # type: ignore[misc]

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


def is_stale(idle_since: tuple[float, float]) -> bool:
    """By the wall clock too, since the monotonic one may stand still while a machine is suspended."""
    return clock.now() - idle_since[0] > _IDLE_SECONDS or time.time() - idle_since[1] > _IDLE_SECONDS


def finite(seconds: float) -> float | None:
    return seconds if seconds < math.inf else None


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if call := current.get():
            self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, call.timeout, call.cutoff))


class _Reader(io.RawIOBase):
    """A socket's timeout starts again with every byte. This one also ends at the call's deadline."""

    def __init__(self, raw: Any, sock: Any, timeout: float, cutoff: float) -> None:
        self._raw, self._sock, self._timeout, self._cutoff = raw, sock, timeout, cutoff

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        left = self._cutoff - clock.now()
        if left < -GRACE_SECONDS:
            raise TimeoutError("the deadline passed while the reply was being read")
        if left < self._timeout:
            self._sock.settimeout(max(left, 0.001))
        return self._raw.readinto(buffer)

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()
        super().close()
