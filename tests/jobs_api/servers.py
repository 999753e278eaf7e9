"""Small servers on loopback: one that answers with a function, and a proxy."""

import base64
import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from airflow_provider_xws.testing import Request

HOST = "127.0.0.1"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # the inherited one also looks its own name up
        self.server_address = self.socket.getsockname()

    def handle_error(self, request, client_address):
        """Clients that distrust the certificate hang up."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Site(_Server):
    """Answers with `answer(request)`, which a test may replace, and keeps the requests."""

    def __init__(self, answer, tls=None):
        self.answer, self.tls, self.requests = answer, tls, []
        self.sent_whole = []  # the replies that the client did not hang up on
        super().__init__(_SiteHandler)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"

    def finish_request(self, request, client_address):
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, client_address)

    def paths(self):
        return [request.path for request in self.requests]


class _SiteHandler(_Quiet):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if not reply.drop:
            self.send_response_only(reply.status)
            for name, value in {**reply.headers, "Content-Length": len(reply.body), "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)
            self.server.sent_whole.append(reply)

    def do_POST(self):
        self.do_GET()


class Proxy(_Server):
    """Tunnels to the given sites and to nothing else. It may ask for `user:password`."""

    def __init__(self, sites, account=None):
        self.sites = {f"{HOST}:{site.port}": site for site in sites}
        self.expected = account and f"Basic {base64.b64encode(account.encode()).decode()}"
        self.tunnels, self.heard = [], []
        super().__init__(_ProxyHandler)
        self.address = f"{HOST}:{self.port}"

    def carried_all_of(self, site):
        """A site closes its connection after each request, so each takes a tunnel."""
        return 0 < len(site.requests) == self.tunnels.count(site)


class _ProxyHandler(_Quiet):
    def do_CONNECT(self):
        proxy, site = self.server, self.server.sites.get(self.path)
        proxy.heard.append(str(self.headers))
        if self.headers.get("Proxy-Authorization") != proxy.expected:
            return self.send_error(407)
        if site is None:
            return self.send_error(403)
        proxy.tunnels.append(site)
        with socket.create_connection((HOST, site.port)) as far, suppress(OSError):
            self.send_response_only(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(65536)):
                        return None
                    other[end].sendall(data)
        return None
