"""Loopback endpoints that fail before any HTTP is spoken, which `FakeDynamoDB` cannot. Each yields its URL."""

import datetime
import socket
import socketserver
import ssl
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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
def self_signed():
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=127.0.0.1"), datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    pem, context = serialization.Encoding.PEM, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.pem")
        path.write_bytes(
            certificate.sign(key, hashes.SHA256()).public_bytes(pem)
            + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        context.load_cert_chain(path)

    def shake_hands(connection, *_):
        connection.settimeout(5)
        with suppress(OSError):
            context.wrap_socket(connection, server_side=True).close()

    with socketserver.TCPServer(("127.0.0.1", 0), shake_hands) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
