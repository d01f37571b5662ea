"""Small servers on 127.0.0.1: a faulty way to the real API server, a webhook, a web site."""

import json
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import ApiError, KubeError


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.owner.connections.append(self.connection)
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.owner.seen.append((self.path, dict(self.headers)))
        self.server.owner.answer(self)

    do_POST = do_GET

    def reply(self, status, document=None, **headers):
        body = json.dumps(document or {}).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, chunks):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server:
    """Has a port from the outset, and refuses connections to it until `start` and after `stop`."""

    handler = Handler

    def __init__(self, answer, tls=None):
        self.answer, self._tls = answer, tls
        self.connections, self.seen = [], []
        self._server = self._bind(0)
        self.port = self._server.server_address[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._running = False

    def _bind(self, port):
        server = ThreadingHTTPServer(("127.0.0.1", port), self.handler, bind_and_activate=False)
        server.owner, server.request_queue_size = self, 64
        server.server_bind()
        return server

    def start(self):
        self._server.server_activate()
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self._running = True
        return self

    def drop_connections(self):
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.__exit__()
        self._server = self._bind(self.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._running:
            self._server.shutdown()
        self._running = False
        self._server.server_close()
        self.drop_connections()


class Proxy(Server):
    """Passes requests on to a real API server, except those that a fault in `faults` takes."""

    def __init__(self, upstream):
        super().__init__(self._relay)
        self._upstream = upstream
        self.faults = []
        self.client = Client(Endpoint(self.url), lambda _refused: Credential())

    def fail(self, words, fault, times=1):
        """Have `fault` answer the next requests whose URL holds these words."""
        self.faults += [(words, fault)] * times

    def paths(self, words=""):
        return [path for path, _ in self.seen if words in path]

    def _relay(self, request):
        for entry in self.faults:
            if entry[0] in request.path:
                self.faults.remove(entry)
                return entry[1](request)
        body = json.loads(request.body) if request.body else None
        accept = {"Accept": request.headers["Accept"]}
        try:
            with self._upstream.open(
                request.command, request.path, body, headers=accept, timeout=60
            ) as answer:
                request.stream(answer.stream())
        except ApiError as error:
            request.reply(error.status, {"message": error.detail})
        except KubeError:
            request.close_connection = True


def never_answer(request):
    request.rfile.read(1)
    request.close_connection = True


def status(code, **headers):
    return lambda request: request.reply(code, {"message": f"made-up {code}"}, **headers)


def self_signed(folder):
    """A TLS context for 127.0.0.1, and its certificate as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "pair.pem").write_bytes(certificate + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pair.pem")
    return context, certificate
