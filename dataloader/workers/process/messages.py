"""The first item of each message between a worker process and its parent."""

# To the worker.
JOB = "job"  # the pickled job, first, unless the worker was forked
TASK = "task"  # session, order, returned blocks
CANCEL = "cancel"  # session

# From the worker.
READY = "ready"  # its set-up is over
BLOCK = "block"  # number and size of new shared memory, with its descriptor
# One of the kinds in `parcel` answers each task, in order, with loans and forgotten blocks.
