"""What `FakeDynamoDB` cannot be, on loopback: endpoints that fail before any HTTP is spoken, TLS, and a proxy."""

import datetime
import itertools
import select
import socket
import socketserver
import ssl
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509  # moto depends on it
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@contextmanager
def refusing():
    """Bound, so that nothing else can take the port, but not listening."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@contextmanager
def full_backlog():
    """The kernel drops the next SYN, so connecting hangs."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as fillers:
        for _ in range(200):
            try:
                fillers.enter_context(socket.create_connection(listener.getsockname(), timeout=0.05))
            except TimeoutError:
                break
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def silent():
    """Connections complete, and then nobody answers the TLS handshake."""
    with socket.create_server(("127.0.0.1", 0), backlog=16) as listener:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def certificate():
    """A server's TLS context for 127.0.0.1, and the file that lets a client trust it."""
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=127.0.0.1"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem, context = serialization.Encoding.PEM, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.pem")
        path.write_bytes(
            builder.sign(key, hashes.SHA256()).public_bytes(pem)
            + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        context.load_cert_chain(path)
        yield context, str(path)


@contextmanager
def self_signed():
    with refusing() as nowhere, tls(nowhere) as (url, _):
        yield url


@contextmanager
def tls(url):
    """`url` behind TLS. Yields the new URL and its certificate's file."""

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            _relay(secured, url)

    with certificate() as (context, path), _serving(handle) as port:
        yield f"https://127.0.0.1:{port}", path


@contextmanager
def proxy(url, refusals=0):
    """A proxy that leads only to `url`: it opens a tunnel for CONNECT, and passes any other request on."""
    tunnels = itertools.count()

    def handle(connection):
        if connection.recv(7, socket.MSG_PEEK) == b"CONNECT":
            head = b""
            while not head.endswith(b"\r\n\r\n") and (more := connection.recv(4096)):
                head += more
            if next(tunnels) < refusals:
                connection.sendall(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")
                return
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        _relay(connection, url)

    with _serving(handle) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def slow_link(url, bytes_a_second):
    """`url` behind a link that takes requests at this rate."""

    def handle(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        _relay(connection, url, 1 / bytes_a_second)

    with _serving(handle) as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def _serving(handle):
    def handler(connection, *_):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            handle(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _relay(near, url, seconds_a_byte=0.0):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as far:
        while ready := select.select([near, far], [], [], 60)[0]:
            source, sink = (near, far) if ready[0] is near else (far, near)
            if not (data := source.recv(65536)):
                return
            time.sleep(len(data) * seconds_a_byte * (source is near))
            sink.sendall(data)
