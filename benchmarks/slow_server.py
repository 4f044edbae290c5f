"""A file server that answers each request after a delay, and lets a share of them fail.

It shares the cores with the loaders, so it does as little as it can. S3 clients can read from it
too, as it ignores signatures: a folder below the root is a bucket.
"""

import heapq
import os
import random
import re
import select
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from urllib.parse import unquote

REQUEST = re.compile(rb"(GET|HEAD) /([^ ?]*)")
RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d*)", re.IGNORECASE)


@dataclass
class Body:
    """The part of a file that a client has still to get."""

    file: int
    start: int
    end: int
    is_cut: bool
    waits: bool = False


class Server:
    """The delay is in seconds. Half of the failures are refused, and half are cut short."""

    def __init__(self, root, delay, failures):
        self.root = root
        self.delay = delay
        self.failures = failures
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.poll = select.epoll()
        self.poll.register(self.listener, select.EPOLLIN)
        self.clients = {}
        self.unsent = {}
        self.files = {}
        self.due = []
        self.numbers = count()
        self.random = random.Random(0)

    def run(self):
        while True:
            wait = max(self.due[0][0] - time.monotonic(), 0) if self.due else -1
            for descriptor, events in self.poll.poll(wait):
                if descriptor == self.listener.fileno():
                    self.accept()
                elif client := self.clients.get(descriptor):
                    self.guarded(self.send if events == select.EPOLLOUT else self.receive, client)
            while self.due and self.due[0][0] <= time.monotonic():
                self.guarded(self.answer, *heapq.heappop(self.due)[2:])

    def guarded(self, step, client, *arguments):
        try:
            step(client, *arguments)
        except OSError:
            self.clients.pop(client.fileno(), None)
            self.unsent.pop(client, None)
            client.close()

    def accept(self):
        client, _ = self.listener.accept()
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.clients[client.fileno()] = client
        self.poll.register(client, select.EPOLLIN)

    def receive(self, client):
        request = client.recv(1 << 16)
        if not REQUEST.match(request):
            raise ConnectionError
        heapq.heappush(
            self.due, (time.monotonic() + self.delay, next(self.numbers), client, request)
        )

    def answer(self, client, request):
        method, name = REQUEST.match(request).groups()
        if name not in self.files:
            path = f"{self.root}/{unquote(name)}"
            if b".." in name or not os.path.isfile(path):
                return client.send(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            self.files[name] = os.open(path, os.O_RDONLY), os.path.getsize(path)
        file, size = self.files[name]
        luck = self.random.random()
        if luck < self.failures / 2:
            return client.send(b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n")
        start = 0
        end = size
        head = "200 OK"
        if wanted := RANGE.search(request):
            start = int(wanted[1])
            end = min(int(wanted[2] or size) + 1, size)
            head = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{size}"
        head = f'HTTP/1.1 {head}\r\nContent-Length: {end - start}\r\nETag: "{size}"\r\n\r\n'
        if method == b"HEAD":
            return client.send(head.encode())
        client.send(head.encode(), socket.MSG_MORE)
        is_cut = luck < self.failures
        if is_cut:
            end = (start + end) // 2
        self.unsent[client] = Body(file=file, start=start, end=end, is_cut=is_cut)
        self.send(client)

    def send(self, client):
        body = self.unsent[client]
        with suppress(BlockingIOError):  # The client has to read first.
            body.start += os.sendfile(client.fileno(), body.file, body.start, body.end - body.start)
        waits = body.start < body.end
        if waits != body.waits:
            self.poll.modify(client, select.EPOLLOUT if waits else select.EPOLLIN)
        body.waits = waits
        if body.is_cut and not waits:
            raise ConnectionError


@dataclass(frozen=True)
class Running:
    url: str
    process: subprocess.Popen


@contextmanager
def serving(root, delay, failures=0.0):
    """Run a server in a process of its own."""
    command = [sys.executable, __file__, str(root), str(delay), str(failures)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline())
            yield Running(url=f"http://127.0.0.1:{port}", process=process)
        finally:
            process.kill()


if __name__ == "__main__":
    root, delay, failures = sys.argv[1:]
    server = Server(root, float(delay), float(failures))
    print(server.listener.getsockname()[1], flush=True)
    server.run()
