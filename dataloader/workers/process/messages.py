"""The first item of each message between a worker process and its parent."""

# To the worker.
JOB = "job"  # the pickled job, first, unless the worker was forked
TASK = "task"  # session, pickled keys, the task's other fields, returned blocks
CANCEL = "cancel"  # session

# From the worker.
READY = "ready"  # its set-up is over
BLOCK = "block"  # number and size of new shared memory, with its descriptor
# One of these answers each task, in order, with a payload, loans and forgotten blocks.
BATCH = "batch"
ERROR = "error"
END = "end"  # of the worker's stream
CANCELLED = "cancelled"
