"""A file server that answers each request after a delay, and lets a share of them fail.

It shares the cores with the loaders, so it does as little as it can. S3 clients can read from it
too, as it ignores signatures: a folder below the root is a bucket.
"""

import argparse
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
from itertools import count
from urllib.parse import unquote

REQUEST = re.compile(rb"(GET|HEAD) /([^ ?]*)")
RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d*)", re.IGNORECASE)


class Server:
    def __init__(self, root, delay, failures):
        self.root, self.delay, self.failures = root, delay, failures
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.poll = select.epoll()
        self.poll.register(self.listener, select.EPOLLIN)
        self.clients, self.unsent, self.files = {}, {}, {}
        self.due, self.numbers, self.random = [], count(), random.Random(0)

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
        if not REQUEST.match(request := client.recv(1 << 16)):
            raise ConnectionError
        heapq.heappush(
            self.due, (time.monotonic() + self.delay, next(self.numbers), client, request)
        )

    def answer(self, client, request):
        method, name = REQUEST.match(request).groups()
        if name not in self.files:
            if b".." in name or not os.path.isfile(path := f"{self.root}/{unquote(name)}"):
                return client.send(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            self.files[name] = os.open(path, os.O_RDONLY), os.path.getsize(path)
        (file, size), luck = self.files[name], self.random.random()
        if luck < self.failures / 2:
            return client.send(b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n")
        start, end, head = 0, size, "200 OK"
        if wanted := RANGE.search(request):
            start, end = int(wanted[1]), min(int(wanted[2] or size) + 1, size)
            head = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{size}"
        head = f'HTTP/1.1 {head}\r\nContent-Length: {end - start}\r\nETag: "{size}"\r\n\r\n'
        if method == b"HEAD":
            return client.send(head.encode())
        client.send(head.encode(), socket.MSG_MORE)
        is_cut = luck < self.failures
        self.unsent[client] = [file, start, (start + end) // 2 if is_cut else end, is_cut, False]
        self.send(client)

    def send(self, client):
        file, start, end, is_cut, waits = state = self.unsent[client]
        with suppress(BlockingIOError):  # The client has to read first.
            state[1] += os.sendfile(client.fileno(), file, start, end - start)
        state[4] = state[1] < end
        if state[4] != waits:
            self.poll.modify(client, select.EPOLLOUT if state[4] else select.EPOLLIN)
        if is_cut and not state[4]:
            raise ConnectionError


@contextmanager
def serving(root, delay, failures=0.0):
    """Give the address of a server in a process of its own, and that process."""
    command = [sys.executable, __file__, str(root), str(delay), str(failures)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}", process
        finally:
            process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("delay", type=float, help="in seconds")
    parser.add_argument("failures", type=float, help="half are refused, and half cut short")
    server = Server(**vars(parser.parse_args()))
    print(server.listener.getsockname()[1], flush=True)
    server.run()
