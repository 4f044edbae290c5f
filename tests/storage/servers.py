"""A real S3 and HTTP server on loopback, and a proxy in front of it that can misbehave."""

import http.client
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.helpers import PATIENCE

KEY, SECRET = "KEYOFTHETESTS", "secret-of-the-tests"
RCLONE = shutil.which("rclone", path=f"{sys.prefix}/rclone/bin{os.pathsep}{os.environ['PATH']}")


@contextmanager
def rclone(protocol, folder, *more):
    """Serve the folder, and give the port and the process."""
    port = 0
    if protocol == "ftp":  # This server takes 0 for its usual port.
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
    words = [RCLONE, "serve", protocol, str(folder), f"--addr=127.0.0.1:{port}", "--config="]
    words += ["--dir-cache-time=0s", *[f"--auth-key={KEY},{SECRET}"] * (protocol == "s3"), "-v"]
    words += more
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        drain = threading.Thread(target=process.stderr.read)
        try:
            ports = (re.search(r"127\.0\.0\.1:([1-9]\d*)", line) for line in process.stderr)
            port = int(next(filter(None, ports))[1])
            drain.start()
            yield port, process
        finally:
            process.kill()
            if drain.ident:
                drain.join(PATIENCE)


class Proxy(ThreadingHTTPServer):
    """`fault` is given each request.

    It returns None, a status with or without headers, "cut", "drop", "garble", "hold", or "whole"
    to ignore the range.
    """

    request_queue_size = 512

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.requests, self.clients = [], []
        self.held = self.hung_up = 0
        self._changed = threading.Condition()

    def note(self, name):
        with self._changed:
            setattr(self, name, getattr(self, name) + 1)
            self._changed.notify_all()

    def wait_until(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE)

    def reads(self):
        return [request for request in self.requests if request[0] == "GET"]

    def verify_request(self, request, client_address):
        self.clients.append(request)
        return True

    def handle_error(self, request, client_address):
        """Clients hang up all the time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE

    def do_GET(self):
        proxy = self.server
        proxy.requests.append((self.command, self.path, self.headers["Range"]))
        fault = proxy.fault(self)
        self.close_connection = fault in ("cut", "drop", "hold")
        if fault == "hold":
            proxy.note("held")
            with suppress(ConnectionError):
                self.rfile.read(1)
            proxy.note("hung_up")
        elif isinstance(fault, int):
            self._answer(fault, [("Content-Length", "0")], b"")
        elif isinstance(fault, tuple):
            self._answer(fault[0], [("Content-Length", "0"), *fault[1].items()], b"")
        elif fault != "drop":
            if fault == "whole":
                del self.headers["Range"]
            status, headers, body = self._forward()
            body = body[::-1] if fault == "garble" else body
            self._answer(status, headers, body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def _forward(self):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.port, PATIENCE)
        try:
            upstream.request(self.command, self.path, headers=dict(self.headers))
            reply = upstream.getresponse()
            headers, body = dict(reply.getheaders()), reply.read()
        finally:
            upstream.close()
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = str(len(body))
        return reply.status, headers.items(), body

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_for(port):
    with Proxy(port) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join(PATIENCE)
            for client in proxy.clients:  # Idle connections would add up over many tests.
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
