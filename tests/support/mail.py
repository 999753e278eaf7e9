"""A mail server on loopback, which keeps what it is sent."""

import email.policy
from contextlib import contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from types import SimpleNamespace


@contextmanager
def mail_server():
    messages = []

    class Session(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    data = b"".join(iter(self.rfile.readline, b".\r\n"))
                    messages.append(email.message_from_bytes(data, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")

    with ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        server.daemon_threads = True
        Thread(target=server.serve_forever, daemon=True).start()
        host, port = server.server_address
        extra = '{"disable_ssl": true, "disable_tls": true, "from_email": "airflow@example.com"}'
        yield SimpleNamespace(
            messages=messages, connection={"conn_type": "smtp", "host": host, "port": port, "extra": extra}
        )
        server.shutdown()
