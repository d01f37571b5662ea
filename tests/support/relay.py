"""Another address for a real API server, for what it cannot do on demand: short tokens, and dying."""

import json
import ssl
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPSConnection, IncompleteRead

from support.access import encoded
from support.loopback import Handler, Server, self_signed

HOP_BY_HOP = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding")


class EveryMethod(Handler):
    do_PUT = do_PATCH = do_DELETE = Handler.do_GET


class Relay(Server):
    """Passes on the caller's own token. With `lifetime`, minted tokens end after that many seconds."""

    handler = EveryMethod

    def __init__(self, cluster, folder, lifetime=None):
        tls, certificate = self_signed(folder)
        super().__init__(self._relay, tls)
        self._address = cluster.endpoint.server.removeprefix("https://")
        self._trust = ssl.create_default_context(cadata=cluster.endpoint.certificate_authority)
        self._lifetime = lifetime
        self.entry = {"server": self.url, "certificate-authority-data": encoded(certificate.decode())}
        #: When each minted token ends.
        self.ends = {}
        #: The method and token of each request that was passed on.
        self.passed = []
        #: A request for which this is true gets a 500.
        self.fails = lambda request: False

    def _relay(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if time.time() > self.ends.get(token, float("inf")):
            request.reply(401, {"message": "Unauthorized"})
            return
        if self.fails(request):
            request.reply(500, {"message": "made-up 500"})
            return
        self.passed.append((request.command, token))
        headers = {name: value for name, value in request.headers.items() if name.lower() not in HOP_BY_HOP}
        upstream = HTTPSConnection(self._address, context=self._trust)
        with closing(upstream), suppress(IncompleteRead):  # a watch may outlive the cluster
            upstream.request(request.command, request.path, request.body or None, headers)
            answer = upstream.getresponse()
            if self._lifetime and request.path.endswith("/token") and answer.status == 201:
                request.reply(201, self._shortened(json.load(answer)))
                return
            request.send_response(answer.status)
            request.send_header("Content-Type", answer.getheader("Content-Type"))
            request.send_header("Transfer-Encoding", "chunked")
            request.end_headers()
            while chunk := answer.read1():
                request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            request.wfile.write(b"0\r\n\r\n")

    def _shortened(self, minted):
        end = int(time.time()) + self._lifetime
        minted["status"]["expirationTimestamp"] = f"{datetime.fromtimestamp(end, UTC):%Y-%m-%dT%H:%M:%SZ}"
        # A request sent just before the end is still let in, as a real server allows for clocks.
        self.ends[minted["status"]["token"]] = end + 3
        return minted
