"""A loopback HTTP/1.1 server, with a thread for each connection.

It works on bare sockets because `http.server` is slow to stop, slow to parse and has no way to misbehave.
"""

import contextlib
import ctypes
import io
import itertools
import selectors
import socket
import struct
import threading
from http.client import responses

from dynamo_retry.testing.wire import DRIP_BYTES, DRIP_INTERVAL, Reply, Responder

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27  # Linux's
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # one BPF instruction: keep 0 bytes


class Server:
    def __init__(self, respond: Responder) -> None:
        self._respond = respond
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closed = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._open: dict[socket.socket, threading.Thread] = {}
        self._acceptor = threading.Thread(target=self._accept, name="fake-dynamodb", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._bell.send(b"!")
        self._acceptor.join()
        for own in (self._listener, self._alarm, self._bell):
            own.close()
        still_open = self._open.copy()
        for connection in still_open:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in still_open.values():
            thread.join()

    def drop_packets(self, seconds: float) -> None:
        connections = list(self._open.copy())

        def set_all(option: int, value: bytes | int) -> None:
            for connection in connections:
                with contextlib.suppress(OSError):  # it has been closed
                    connection.setsockopt(socket.SOL_SOCKET, option, value)

        def lift() -> None:
            self._closed.wait(seconds)
            set_all(_SO_DETACH_FILTER, 0)

        set_all(_SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(_DROP_ALL)))
        threading.Thread(target=lift, name="fake-dynamodb", daemon=True).start()

    def _accept(self) -> None:
        numbers = itertools.count(1)
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while not self._closed.is_set():
                selector.select()
                try:
                    connection, _ = self._listener.accept()
                except OSError:  # woken to close, or out of file descriptors for now
                    self._closed.wait(0.01)
                    continue
                thread = threading.Thread(
                    target=self._serve, args=(connection, next(numbers)), name="fake-dynamodb", daemon=True
                )
                self._open[connection] = thread
                thread.start()

    def _serve(self, connection: socket.socket, number: int) -> None:
        try:
            # OSError is the client leaving, and ValueError is something other than HTTP.
            with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as reader:
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while request := _read(reader):
                    if not self._deliver(connection, self._respond(*request, number)):
                        break
                    if request[0].get("connection", "").lower() == "close":
                        break
        finally:
            del self._open[connection]

    def _deliver(self, connection: socket.socket, reply: Reply) -> bool:
        """Whether the connection is still good."""
        if reply.delay and self._closed.wait(reply.delay):
            return False
        if reply.late:
            reply = reply.late()
        if reply.delivery == "hang":
            connection.recv(1)  # returns when either end closes
            return False
        if reply.delivery == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # RST, not FIN
            return False
        head, body = _head(reply), reply.body
        if reply.delivery == "cut-off":
            connection.sendall(head + body[: len(body) // 2])
            return False
        if reply.delivery == "drip":
            connection.sendall(head)
            for byte in body[:DRIP_BYTES]:
                if self._closed.wait(DRIP_INTERVAL):
                    return False
                connection.sendall(bytes([byte]))
            head, body = b"", body[DRIP_BYTES:]
        connection.sendall(head + body)
        return True


def _read(reader: io.BufferedReader) -> tuple[dict[str, str], bytes] | None:
    if not reader.readline():
        return None
    headers = {}
    while (line := reader.readline()) not in (b"\r\n", b"\n"):
        if not line:
            return None
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    body = reader.read(length)
    return (headers, body) if len(body) == length else None


def _head(reply: Reply) -> bytes:
    lines = [f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in reply.headers.items()]
    if not any(name.lower() == "content-length" for name in reply.headers):
        lines.append(f"Content-Length: {len(reply.body)}")
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
