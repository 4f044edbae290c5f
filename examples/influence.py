"""An influence function's inverse-Hessian product, from 10,000 fresh batches.

Each draw starts a loop and abandons it, which leaks a thread in Paddle's own loader.
`loader.cycle()` is the faster way to write this. Needs the `paddle` extra.
"""

import threading

import numpy as np
import paddle

from dataloader.paddle import DataLoader, Dataset

DRAWS = 10_000
np.random.seed(0)
FEATURES = np.random.randn(256, 4).astype("float32") * np.float32([1, 2, 1, 3])


class Rows(Dataset):
    thread_safe = True

    def __len__(self):
        return len(FEATURES)

    def __getitem__(self, index):
        return FEATURES[index]


loader = DataLoader(Rows(), batch_size=16, shuffle=True, num_workers=2)
gradient = paddle.ones([4])  # of the test loss
estimate, total, threads = paddle.zeros([4]), paddle.zeros([4]), []
for draw in range(1, DRAWS + 1):
    x = next(iter(loader))
    # For least squares, a batch's Hessian is x'x / n.
    estimate = estimate + 0.02 * (gradient - x.T @ (x @ estimate) / len(x))
    total = total + estimate
    if draw % 2000 == 0:
        threads.append(threading.active_count())

exact = np.linalg.solve(FEATURES.T @ FEATURES / len(FEATURES), gradient.numpy())
error = np.linalg.norm(total.numpy() / DRAWS - exact) / np.linalg.norm(exact)
print(f"threads after each 2,000 draws: {', '.join(map(str, threads))}")
print(f"the estimate is off by {error:.1%}")
