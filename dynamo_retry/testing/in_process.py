"""Answers botocore where it would open a socket, so that all of its handlers run as usual."""

import functools
import io
import itertools
import threading
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError, EndpointConnectionError, ReadTimeoutError
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPResponse
from urllib3.exceptions import ProtocolError

from dynamo_retry import clock
from dynamo_retry.testing.wire import DRIP_BYTES, DRIP_INTERVAL, Reply, Responder

_NO_TIMEOUT = 3600.0  # what a hang costs a client that would wait for ever

_lock = threading.Lock()
_ports = itertools.cycle(range(20000, 30000))  # below the ports that real servers are handed
_endpoints: dict[str, Responder] = {}


class InProcess:
    def __init__(self, respond: Responder, port: int | None) -> None:
        with _lock:
            self.url = f"http://127.0.0.1:{port or next(_ports)}"
            _endpoints[self.url] = respond
            if not hasattr(URLLib3Session.send, "fake_dynamodb"):
                _intercept()

    def close(self) -> None:
        # The interception stays, so that a client which outlives its fake still opens no socket.
        _endpoints[self.url] = lambda headers, body, connection: Reply(delivery="refuse")


def _intercept() -> None:
    original = URLLib3Session.send

    @functools.wraps(original)
    def send(session: Any, request: Any) -> Any:
        respond = _endpoints.get("/".join(request.url.split("/", 3)[:3]))
        if respond is None:
            return original(session, request)
        headers = {name: v.decode() if isinstance(v, bytes) else v for name, v in request.headers.items()}
        reply = respond(headers, request.body or b"", 0)
        slow = reply.delay or reply.delivery in ("hang", "drip")
        return _deliver(reply, request, _read_timeout(session, request) if slow else _NO_TIMEOUT)

    vars(send)["fake_dynamodb"] = True
    URLLib3Session.send = send


def _read_timeout(session: Any, request: Any) -> float:
    """What a real connection would be given."""
    asked = (getattr(request, "context", None) or {}).get("read_timeout")
    timeout = asked or getattr(session._timeout, "read_timeout", session._timeout)
    return timeout if isinstance(timeout, int | float) else _NO_TIMEOUT


def _deliver(reply: Reply, request: Any, timeout: float) -> Any:
    url = request.url
    if reply.delivery == "refuse":
        raise EndpointConnectionError(endpoint_url=url, error=ConnectionRefusedError("Connection refused"))
    dripping = reply.delivery == "drip"
    if reply.delivery == "hang" or reply.delay > timeout or (dripping and timeout < DRIP_INTERVAL):
        clock.sleep(timeout)
        raise ReadTimeoutError(endpoint_url=url, error=TimeoutError("Read timed out"))
    if wait := reply.delay + dripping * DRIP_INTERVAL * min(len(reply.body), DRIP_BYTES):
        clock.sleep(wait)
    if reply.late:
        reply = reply.late()
    if reply.delivery in ("reset", "cut-off"):
        error = ProtocolError("Connection aborted.", ConnectionResetError("Connection reset by peer"))
        raise ConnectionClosedError(error=error, request=request, endpoint_url=url)
    raw = HTTPResponse(io.BytesIO(reply.body), status=reply.status, preload_content=False, decode_content=False)
    return AWSResponse(url, reply.status, {"Content-Length": str(len(reply.body)), **reply.headers}, raw)
