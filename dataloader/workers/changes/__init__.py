"""Bringing what the program has changed between two loops to persistent workers.

The training process keeps a snapshot of the dataset and of `collate_fn` (`snapshot`). Before each
loop it compares them with that, and makes a patch for each object that differs. A worker applies
the patches to its own copies (`merge`), so whatever else it has built up stays. If a change cannot
be sent or does not fit, new workers take over, which is slower but always right.
"""
