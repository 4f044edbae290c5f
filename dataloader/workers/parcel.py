"""A task's result on its way from another process."""

import pickle
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.core.fetch import Fetcher
from dataloader.core.fill import Allocate
from dataloader.core.report import Report
from dataloader.core.stream import StreamEnd
from dataloader.core.task import Cancelled, Task
from dataloader.transport.codec import Encoder, load, load_error
from dataloader.workers.protocol import Link, Result, stream_end

# The kinds of answer.
BATCH, ERROR, END, CANCELLED = "batch", "error", "end", "cancelled"

Answer = tuple[str, Any]
Order = tuple[Any, ...]  # a task, with its keys and spares pickled


def make_order(task: Task, dump_keys: Callable[[Any], bytes]) -> Order:
    try:
        spares = dump_keys(task.spares) if task.spares else ()
        return dump_keys(task.keys), *task._replace(spares=spares)[1:]
    except Exception as error:
        problem = f"cannot pickle the keys of {task} for a worker process: {error}"
        raise DataLoaderError(problem) from None


def answer(
    fetcher: Fetcher,
    order: Order,
    cancelled: Callable[[], bool],
    allocate: Allocate,
    lend: Callable[[pickle.PickleBuffer], bool],
    encoder: Encoder,
    explain: Callable[[BaseException], BaseException] = lambda error: error,
) -> Answer:
    try:
        task = Task(pickle.loads(order[0]), *order[1:])
        if isinstance(task.spares, bytes):
            task = task._replace(spares=pickle.loads(task.spares))
        batch, report = fetcher.fetch(task, cancelled, allocate)
        try:
            fetched, data = perf_counter(), encoder.batch(batch, lend)
        except Exception as error:
            raise DataLoaderError(
                f"cannot pickle {task} to send from a worker process: {type(error).__name__}: "
                f"{error}. Return arrays, tensors and plain values, or use backend='thread'."
            ) from error
        report.seconds["send"] = perf_counter() - fetched
        if report.failures:
            sent = [(at, encoder.error(explain(cause))) for at, cause in report.failures]
            report = report._replace(failures=sent)
        return BATCH, (data, *report)
    except Cancelled:
        return CANCELLED, None
    except StreamEnd as end:
        return END, end.saved
    except BaseException as error:
        return ERROR, encoder.error(explain(error))


def unpack(
    link: Link, number: int, task: Task, worker: int, answer: Answer, buffers: Iterable[Any]
) -> Result:
    kind, payload = answer
    if kind == ERROR:
        return Result(number, error=load_error(payload[0], payload[1], worker))
    if kind != BATCH:
        return stream_end(number, payload)
    report = Report(*payload[1:])
    try:
        try:
            batch = load(payload[0], list(buffers))
        except Exception as error:
            problem = f"cannot receive {task} from worker {worker}: {type(error).__name__}: {error}"
            raise DataLoaderError(problem) from error
        if report.failures:
            errors = [(at, load_error(sent[0], sent[1], worker)) for at, sent in report.failures]
            report = report._replace(failures=errors)
        if (job := link.job()) and job.pinning:
            start, batch = perf_counter(), job.pinning.pin(batch)
            report.seconds["pin"] = perf_counter() - start
        return Result(number, batch, report=report)
    except BaseException as error:
        return Result(number, error=error)
