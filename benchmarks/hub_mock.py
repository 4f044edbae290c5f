"""A stand-in for the Hugging Face Hub on loopback, with a content network and a rate limit.

It serves one folder as the dataset `me/set`, through the routes that `huggingface_hub` asks for.
"""

import hashlib
import json
import math
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

URL = "hf://datasets/me/set"
TOKEN = "hf_token_of_the_mock"


class Hub:
    """The Hub itself answers `limit` requests for files in each `window` of seconds."""

    def __init__(self, folder, limit=math.inf, window=1, redirects=True):
        self.folder = folder
        self.limit = limit
        self.window = window
        self.redirects = redirects
        self.sent = self.refused = 0
        self.requests = []
        self.logins_elsewhere = []
        self.denies = None  # This status then answers each request for a file.
        self.options = self.network = None
        self._lock = threading.Lock()
        self._used = 0
        self._window_ends = 0.0
        self._tags = {}

    def seconds_to_wait(self):
        with self._lock:
            now = time.monotonic()
            if now >= self._window_ends:
                self._used = 0
                self._window_ends = now + self.window
            self._used += 1
            self.refused += self._used > self.limit
            return math.ceil(self._window_ends - now) if self._used > self.limit else 0

    def count(self, size):
        with self._lock:
            self.sent += size

    def tag(self, path):
        key = (path, path.stat().st_ctime_ns)
        if key not in self._tags:
            self._tags[key] = hashlib.sha1(path.read_bytes()).hexdigest()
        return self._tags[key]

    def entry(self, path):
        name = path.relative_to(self.folder).as_posix()
        if path.is_dir():
            return {"type": "directory", "path": name, "oid": "0" * 40, "size": 0}
        return {"type": "file", "path": name, "oid": self.tag(path), "size": path.stat().st_size}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        route = unquote(url.path)
        if route.startswith("/content/"):
            hub.logins_elsewhere += self.headers.get_all("Authorization", [])
            return self._send_file(hub.folder / route.removeprefix("/content/"))
        hub.requests.append((self.command, route))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._send(401, {"X-Error-Message": "Invalid credentials"})
        if found := re.fullmatch("/api/datasets/me/set/tree/main/?(.*)", route):
            folder = hub.folder / found[1]
            if not folder.is_dir():
                return self._send(404, {"X-Error-Code": "EntryNotFound"})
            is_recursive = "recursive=true" in url.query.lower()
            paths = folder.rglob("*") if is_recursive else folder.iterdir()
            return self._send(200, {}, json.dumps(list(map(hub.entry, sorted(paths)))).encode())
        if route.startswith("/api/datasets/me/set"):
            return self._send(200, {}, json.dumps({"id": "me/set", "sha": "0" * 40}).encode())
        name = route.removeprefix("/datasets/me/set/resolve/main/")
        if hub.denies or not (hub.folder / name).is_file():
            return self._send(hub.denies or 404, {})
        if seconds := hub.seconds_to_wait():
            return self._send(429, {"RateLimit": f'"resolvers";r=0;t={seconds}'})
        if hub.redirects:
            link = f"{hub.network}/content/{name}?Signature=x"
            tag = hub.tag(hub.folder / name)
            return self._send(302, {"Location": link, "X-Linked-Etag": f'"{tag}"'})
        return self._send_file(hub.folder / name)

    do_HEAD = do_GET

    def _send_file(self, path):
        size = path.stat().st_size
        headers = {"ETag": f'"{self.server.hub.tag(path)}"'}
        first, last = re.findall(r"\d+", self.headers["Range"] or f"0-{size}")
        with open(path, "rb") as file:
            file.seek(int(first))
            body = file.read(min(int(last) + 1, size) - int(first))
        if self.headers["Range"]:
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(body) - 1}/{size}"
        self.server.hub.count(len(body) * (self.command == "GET"))
        self._send(206 if self.headers["Range"] else 200, headers, body)

    def _send(self, status, headers, body=b""):
        self.send_response_only(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients hang up all the time."""


@contextmanager
def _serving(hub):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.hub = hub
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def hub_for(folder, **settings):
    hub = Hub(folder, **settings)
    with _serving(hub) as endpoint, _serving(hub) as hub.network:
        hub.options = {"endpoint": endpoint, "token": TOKEN}
        yield hub
