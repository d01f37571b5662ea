"""Sandboxes in folders of their own, and a look at their processes that does not go through tasklib."""

import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.clusters import eventually

from tasklib.runtime import Runtime


class Recorder:
    def __init__(self):
        self.events = []
        self.on_event = lambda _event: None

    def emit(self, event):
        self.events.append(event)
        self.on_event(event)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def text(self):
        return "\n".join(getattr(event, "text", "") for event in self.events)


def runtime_in(folder, **environ):
    """The space in the folder's name is as on macOS, whose state lives in "Application Support"."""
    settings = {**os.environ, "TASKLIB_SANDBOX_DIR": str(folder / "the sandboxes"), **environ}
    return Runtime(Recorder(), {key: str(value) for key, value in settings.items() if value is not None})


def pids(box):
    return {file.name: int(file.read_text()) for file in (box.kubeconfig.parent / "pids").iterdir()}


def ps(pid, *options):
    command = ["ps", *options, "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def exists(pid):
    return ps(pid, "-o", "stat=")[:1] not in ("", "Z")


def kill(*victims):
    """For daemons that this process started. Only once they are reaped have all their threads ended."""
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(ps(pid, "-o", "stat=") for pid in victims))


@contextmanager
def serving(answer, tls=None):
    """A server on loopback. `answer(path, body)` gives the status and the body; `.paths` has the requests."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            server.paths.append(self.path)
            status, body = answer(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_CONNECT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.paths = []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
