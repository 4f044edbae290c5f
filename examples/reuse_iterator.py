"""Takes a few batches at a time, by keeping an iterator or by leaving loop after loop."""

import threading

from dataloader import DataLoader

if __name__ == "__main__":
    loader = DataLoader(range(12), batch_size=2, num_workers=2)

    # A kept iterator carries on where the last loop left it, and its workers keep prefetching.
    with iter(loader) as batches:
        for batch in batches:
            print("first loop: ", batch.tolist())
            if batch[-1] >= 3:
                break
        for batch in batches:
            print("second loop:", batch.tolist())

    # A loop over the loader itself starts afresh, and `break` joins its workers.
    for _ in range(100):
        for _batch in loader:
            break
    print(f"after both: {threading.active_count()} thread")
