"""Puts `sending.py` under urllib3's pools and connections. A call that no registration governs passes through."""

import functools
import http.client
import io
import math
import os
import time
import weakref
from typing import Any

from botocore.httpsession import URLLib3Session
from urllib3.connection import HTTPConnection
from urllib3.util.connection import create_connection

from dynamo_retry import clock
from dynamo_retry.hooks import internals, sending, silence, wire
from dynamo_retry.hooks.sending import Sending

Mixin: Any = object  # the real base class is urllib3's, which `_extended` adds

_NEVER_BLOCKS = 16 * 1024  # bytes: the least that a kernel's send buffer holds

# The CA bundle that each TLS context has loaded, by its path and modification time.
_bundles: "weakref.WeakKeyDictionary[Any, tuple[str, int]]" = weakref.WeakKeyDictionary()


def install(client: Any) -> None:
    http_session = internals.http_session(client)
    if not isinstance(http_session, URLLib3Session):  # the caller's own
        return
    classes = internals.pool_classes(http_session)
    classes.update({scheme: _extended(pool, _Pool) for scheme, pool in classes.items()})
    internals.wrap_method(http_session, "send", _send)
    internals.remember_pools(http_session)
    http_session.close()  # drops the pools that were made before


def _send(send: internals.Handler, request: Any) -> Any:
    sent = wire.current.get()
    if sent is None:
        return send(request)
    sent.hand_over()
    if not hasattr(request, "context"):  # before botocore 1.43.68; a stand-in for the HTTP layer looks here
        vars(request)["context"] = {"read_timeout": sent.timeout() if sent.timeout() < math.inf else None}
    return Sending(sent, send, request).run()


@functools.cache
def _extended(base: type, mixin: type) -> type:
    return type(base.__name__, (mixin, base), {})


class _Pool(Mixin):  # type: ignore[misc]
    """Hands out no connection that is likely to be dead."""

    @property
    def ConnectionCls(self) -> type:
        """Looked up each time, because a recorder such as vcrpy swaps in a class of its own, which is left alone."""
        base: type = super().ConnectionCls
        return _extended(base, _Connection) if HTTPConnection in base.__mro__ else base

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection = super()._get_conn(timeout)
        if isinstance(connection, _Connection):
            connection.check_out()
        return connection

    def _put_conn(self, conn: Any) -> None:
        request = sending.current.get()
        if isinstance(conn, _Connection):
            conn.check_in()
        # A race leaves two connections for one place in the pool. It goes to one that is still open.
        if not (request and request.wire.copied) or (conn and conn.sock and self.pool and not self.pool.full()):
            super()._put_conn(conn)
        elif conn:
            conn.close()


class _Response(http.client.HTTPResponse):
    """Reads through `Sending.transfer`."""

    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        request = sending.current.get()
        source: Any = _Reader(sock, request) if request and request.departed else sock  # not for a proxy's own reply
        super().__init__(source, *args, **kwargs)


class _Reader(io.RawIOBase):
    """Stands in for the socket, and is the file that is made of it."""

    def __init__(self, sock: Any, request: Sending) -> None:
        self._sock, self._request = sock, request
        rules = request.wire.attempt.rules
        self._timeout = min(sock.gettimeout() or math.inf, rules.read_timeout if rules.shortens_timeout else math.inf)
        self._file = sock.makefile("rb", 0)  # keeps the socket open for as long as the reply is being read

    def makefile(self, mode: str) -> Any:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._request.transfer(self._sock, self._sock.recv_into, buffer, self._timeout, reading=True)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Connection(Mixin):  # type: ignore[misc]
    """Tells when the request leaves, and is reset if we stop waiting for the reply."""

    response_class = _Response
    timeout: Any
    _connect_seconds = 0.0
    _used: silence.Moment | None = None
    _process = 0
    _unanswered = False

    def check_out(self) -> None:
        request, used, process = sending.current.get(), self._used, os.getpid()
        now = request.wire.sent_at if request else clock.now(), time.time()
        # After a fork, the parent has it too.
        if used and (
            process != self._process
            or (request and silence.is_too_idle(used, now, request.wire.attempt, request.is_copy))
        ):
            self.close()
        self._used, self._process = now, process

    def check_in(self) -> None:
        self._unanswered = False

    def connect(self) -> None:
        request, start = sending.current.get(), clock.now()
        if request is None:
            return super().connect()  # type: ignore[no-any-return]
        if (limit := request.connect_timeout()) < (
            self.timeout if isinstance(self.timeout, (int, float)) else math.inf
        ):
            self.timeout = limit
        try:
            self._connect_with_known_certificates()
        except Exception:
            request.fail_to_connect()
            raise
        self._connect_seconds = clock.now() - start
        return None

    def request(self, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any) -> None:
        if request := sending.current.get():
            if self.sock is None:
                self.connect()
            request.depart(self._connect_seconds)
            self._unanswered = True
            if isinstance(body, bytes) and len(body) > _NEVER_BLOCKS:
                super().request(method, url, None, *args, **kwargs)  # botocore has set its Content-Length
                return self._send_watched(request, body)
        return super().request(method, url, body, *args, **kwargs)  # type: ignore[no-any-return]

    def _send_watched(self, request: Sending, body: bytes) -> None:
        rest, timeout = memoryview(body), self.sock.gettimeout() or math.inf
        while rest:
            rest = rest[request.transfer(self.sock, self.sock.send, rest, timeout, reading=False) :]

    def close(self) -> None:
        if self._unanswered and self.sock is not None:
            silence.reset_on_close(self.sock)
        self._unanswered = False
        super().close()

    def _new_conn(self) -> Any:
        """A copy goes to the first attempt's address, since nothing can interrupt a slow name lookup."""
        request = sending.current.get()
        if request is None or request.peer is None:
            return super()._new_conn()
        return create_connection(request.peer, self.timeout, self.source_address, self.socket_options)

    def _connect_with_known_certificates(self) -> None:
        """urllib3 reads the CA bundle into the client's one TLS context again for each connection, which takes tens of
        milliseconds. We open connections where stock would not, so that is skipped until the file changes.
        """
        path, context = getattr(self, "ca_certs", None), getattr(self, "ssl_context", None)
        if not (path and context and os.path.isfile(path)) or (self.proxy and self.proxy.scheme == "https"):
            return super().connect()  # type: ignore[no-any-return]
        bundle = path, os.stat(path).st_mtime_ns
        self.ca_certs = None if _bundles.get(context) == bundle else path
        try:
            super().connect()
        finally:
            self.ca_certs = path
        _bundles[context] = bundle
        return None
