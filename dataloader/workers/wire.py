"""Tasks and their results on the way to and from another process."""

import pickle
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, cast

from dataloader.core.batch_loader import Allocate
from dataloader.core.cancellation import Cancelled
from dataloader.core.errors import DataLoaderError
from dataloader.core.image_counts import ImageCounts
from dataloader.core.tasks import Report, Result, SampleFailure, StreamNews, Task
from dataloader.workers.fetch import Fetcher, batch_result, end_result
from dataloader.workers.mailbox import SessionHandle
from dataloader.workers.stream import StreamEnd
from dataloader.workers.transport.codec import Encoder, load, load_error

# Both are plain tuples, which pickle several times as fast as classes.
WireTask = tuple[Any, ...]  # It holds a task's fields, with the keys already pickled.
WireResult = tuple[str, Any]  # It holds one of the kinds below, and what belongs to that.
BATCH = "batch"
ERROR = "error"
END = "end"
CANCELLED = "cancelled"

# A worker process gets messages that begin with one of these.
SPEC = "spec"  # The pickled `WorkerSpec` comes first, unless the worker was forked.
TASK = "task"  # It carries a session's id, a request, and the blocks that are free again.
CANCEL = "cancel"  # It carries a session's id.
ASK = "ask"  # It carries an `Update`, or None to ask for the states of the global generators.
MAPPED = "mapped"  # It answers a block that came with a name.

# A worker process sends these, and one response for each task, in order.
READY = "ready"  # The worker has finished starting.
ANSWER = "answer"  # It carries whether the update has worked, or those states.
ALIVE = "alive"  # The worker has begun another sample of a loop that was left.
BLOCK = "block"  # It carries the number and size of new shared memory, and its name or descriptor.


def make_request(
    session: SessionHandle, number: int, task: Task, dump_keys: Callable[[Any], bytes]
) -> WireTask | None:
    """If the keys cannot be pickled, end the task with that error and return None."""
    try:
        fallback_keys = dump_keys(task.fallback_keys) if task.fallback_keys else ()
        return dump_keys(task.keys), *task._replace(fallback_keys=fallback_keys)[1:]
    except Exception as error:
        problem = f"cannot pickle the keys of {task} for a worker process: {error}"
        session.post(Result(number, error=DataLoaderError(problem)))
        return None


def respond(
    fetcher: Fetcher,
    request: WireTask,
    cancelled: Callable[[], bool],
    allocate: Allocate,
    lend: Callable[[pickle.PickleBuffer], bool],
    encoder: Encoder,
    explain: Callable[[BaseException], BaseException] = lambda error: error,
) -> WireResult:
    try:
        task = Task(pickle.loads(request[0]), *request[1:])
        if isinstance(task.fallback_keys, bytes):
            task = task._replace(fallback_keys=pickle.loads(task.fallback_keys))
        batch, report = fetcher.fetch(task, cancelled, allocate)
        try:
            fetched = perf_counter()
            data = encoder.batch(batch, lend)
        except Exception as error:
            raise DataLoaderError(
                f"cannot pickle {task} to send from a worker process: {type(error).__name__}: "
                f"{error}. Return arrays, tensors and plain values, or use backend='thread'."
            ) from error
        report.stage_seconds["send"] = perf_counter() - fetched
        if report.failures:
            sent = [SampleFailure(at, encoder.error(explain(e))) for at, e in report.failures]
            report = report._replace(failures=sent)
        return BATCH, (data, _as_plain(report))
    except Cancelled:
        return CANCELLED, None
    except StreamEnd as end:
        return END, (end.saved, end.news)
    except BaseException as error:
        return ERROR, encoder.error(explain(error))


def to_result(
    session: SessionHandle,
    number: int,
    task: Task,
    worker: int,
    response: WireResult,
    buffers: Iterable[Any],
) -> Result:
    kind, payload = response
    if kind == ERROR:
        return Result(number, error=load_error(payload, worker))
    if kind == CANCELLED:  # The stream itself has stopped, as a reader does whose loop is closing.
        return end_result(number, None, None)
    if kind == END:
        return end_result(number, *payload)
    data, fields = payload
    report = _from_plain(fields)
    try:
        try:
            batch = load(data, list(buffers))
        except Exception as error:
            problem = f"cannot receive {task} from worker {worker}: {type(error).__name__}: {error}"
            raise DataLoaderError(problem) from error
        if report.failures:
            errors = [SampleFailure(at, load_error(sent, worker)) for at, sent in report.failures]
            report = report._replace(failures=errors)
        spec = session.spec()
        if spec and report.findings:
            spec.lessons.add(report.findings)
        if spec and spec.pinning:
            start = perf_counter()
            batch = spec.pinning.pin(batch)
            report.stage_seconds["pin"] = perf_counter() - start
        return batch_result(number, batch, report)
    except BaseException as error:
        return Result(number, error=error)


def _as_plain(report: Report) -> tuple[Any, ...]:
    plain: Any = report
    if report.stream is not None:
        plain = plain._replace(stream=tuple(report.stream))
    if report.images is not None:
        plain = plain._replace(images=vars(report.images))
    return tuple(plain)


def _from_plain(fields: tuple[Any, ...]) -> Report:
    plain: Any = Report._make(fields)
    if plain.stream is not None:
        plain = plain._replace(stream=StreamNews._make(plain.stream))
    if plain.images is not None:
        plain = plain._replace(images=ImageCounts(**plain.images))
    return cast(Report, plain)
