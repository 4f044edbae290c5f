"""What a fork copies: files that are open for writing, connections, and locks."""

import http.client
import multiprocessing
import os
import socket
import socketserver
import sys
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dataloader import Loader, WorkerDiedError
from dataloader.workers.process import deadlock
from tests.helpers import PATIENCE, Made, SharedGate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these need /proc")
RECORD = 1 << 14


def load(size, get, workers=2):
    return list(Loader(Made(size, get), None, num_workers=workers))


@pytest.mark.parametrize("mode", ["w+b", "a+b"])
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("bare", [False, True])
def test_a_file_that_is_open_for_writing_too_gives_the_right_records(tmp_path, mode, at_end, bare):
    both = multiprocessing.Barrier(2)

    def read(index):
        os.lseek(file.fileno(), index * RECORD, 0) if bare else file.seek(index * RECORD)
        both.wait(PATIENCE)
        return set(os.read(file.fileno(), RECORD) if bare else file.read(RECORD))

    with open(tmp_path / "records", mode) as file:
        file.writelines(bytes([index]) * RECORD for index in range(9))
        file.seek(0, os.SEEK_END if at_end else os.SEEK_SET)
        assert load(8, read) == [{index} for index in range(8)]


def test_a_zip_file_without_a_name_that_has_just_been_written():
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as written:
            for index in range(64):
                written.writestr(str(index), bytes([index]) * RECORD)
        archive = zipfile.ZipFile(file)
        file.seek(0, os.SEEK_END)
        assert load(64, lambda index: archive.read(str(index))[-1]) == list(range(64))


@pytest.mark.parametrize("mode", ["w", "w+", "a", "a+"])
def test_a_log_still_appends(tmp_path, mode):
    def note(line):
        log.write(f"{line}\n")
        log.flush()
        return log.tell()

    with open(tmp_path / "log", mode) as log:
        note("start")
        load(8, note)
        note("end")
    assert sorted((tmp_path / "log").read_text().split()) == [*map(str, range(8)), "end", "start"]


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            if line == b"\r\n":
                port = b"%5d" % self.client_address[1]
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n" + port)


@pytest.fixture
def client():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        serving = threading.Thread(target=server.serve_forever, args=(0.01,))
        serving.start()
        connection = http.client.HTTPConnection(*server.server_address, timeout=PATIENCE)
        yield connection
        connection.close()
        server.shutdown()
        serving.join()


def port_of(connection):
    connection.request("GET", "/")
    return int(connection.getresponse().read())


def test_a_client_that_reconnects_gets_a_connection_in_each_worker(client):
    def ask(_):
        try:
            return port_of(client)
        except OSError:
            client.close()
            return port_of(client)

    own = port_of(client)
    assert len({own, *load(8, ask)}) == 3 and port_of(client) == own


def test_any_other_gets_an_error_that_says_why_and_never_an_end(client):
    own = port_of(client)
    for use in (lambda _: port_of(client), lambda _: client.sock.recv(1)):
        with pytest.raises(OSError) as caught:
            load(2, use)
        assert f"127.0.0.1:{client.port}" in "".join(caught.value.__notes__)
    assert port_of(client) == own


def test_a_lone_worker_keeps_the_connection_unless_another_has_it(client):
    own = port_of(client)
    assert load(2, lambda _: port_of(client), workers=1) == [own] * 2
    with iter(Loader(range(9), num_workers=1)), pytest.raises(OSError):
        load(2, lambda _: port_of(client), workers=1)


def test_a_local_socket_is_left_alone():
    sending, receiving = socket.socketpair()
    with sending, receiving:
        assert load(2, lambda _: sending.send(b"x")) == [1, 1] and receiving.recv(2) == b"xx"


@pytest.fixture
def quick_looks(monkeypatch, needs):
    needs(Path("/proc/self/syscall").exists(), "/proc/self/syscall")
    monkeypatch.setattr(deadlock, "SECONDS_BETWEEN_LOOKS", 0.02)


@pytest.mark.parametrize("cause", ["lock", "pool"])
def test_a_deadlock_is_an_error_with_the_stack_and_the_remedy(quick_looks, cause):
    def takes_what_is_gone(_):
        return lock.acquire() if cause == "lock" else pool.submit(int).result()

    with (lock := threading.Lock()), ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(WorkerDiedError, match=r"(?s)deadlock.*spawn.*takes_what_is_gone"):
            load(4, takes_what_is_gone)


@pytest.mark.parametrize("wait", ["shared lock", "timeout", "read", "thread"])
def test_a_slow_sample_is_no_deadlock(quick_looks, monkeypatch, wait):
    def counting(pid):
        found = find_sleepers(pid)
        looks.release()
        return found

    def slow_sample(_):
        gate()
        if wait == "shared lock":
            return shared.acquire()
        if wait == "timeout":
            while not shared.acquire(False):
                threading.Event().wait(0.1)
            return True
        if wait == "read":
            return bool(reading.recv(1))
        with ThreadPoolExecutor(1) as pool:
            return bool(pool.submit(reading.recv, 1).result())

    gate, looks, find_sleepers = SharedGate(), threading.Semaphore(0), deadlock.find_sleepers
    shared, (reading, writing) = multiprocessing.Semaphore(0), socket.socketpair()
    monkeypatch.setattr(deadlock, "find_sleepers", counting)
    gate.opened.release()
    with reading, writing, iter(Loader(Made(1, slow_sample), None, num_workers=1)) as batches:
        gate.wait()
        assert all(looks.acquire(timeout=PATIENCE) for _ in range(10))
        shared.release()
        writing.send(b"x")
        assert list(batches) == [True]
