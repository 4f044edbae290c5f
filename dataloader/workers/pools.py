"""Choosing the kind of pool that a loader's options ask for."""

from dataloader.core.options import LoaderOptions
from dataloader.workers.inline import InlinePool
from dataloader.workers.process.pool import ProcessPool
from dataloader.workers.protocol import Pool
from dataloader.workers.ray.pool import RayPool
from dataloader.workers.thread import ThreadPool
from dataloader.workers.transport.buffers import BufferPool


def new_pool(options: LoaderOptions) -> Pool:
    if options.backend == "process":
        return ProcessPool(options.num_workers, options.tasks_per_worker, options.context)
    # Beyond the prefetched batches, a loop holds the last one while it gets the next.
    buffers = BufferPool(spare=options.tasks_ahead + 2)
    if options.backend == "inline":
        return InlinePool(buffers)
    if options.backend == "ray":
        return RayPool(options.num_workers, buffers)
    return ThreadPool(options.num_workers, buffers)
