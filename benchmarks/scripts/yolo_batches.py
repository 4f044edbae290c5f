"""Go through ultralytics' detection dataset with its own loader, as its trainer does."""

import random
import sys
import time
import zlib

import numpy as np
import torch
from ultralytics.cfg import get_cfg
from ultralytics.data import build_dataloader, build_yolo_dataset

random.seed(0)
np.random.seed(0)
torch.manual_seed(0)
data = {"names": {0: "thing"}, "nc": 1, "channels": 3}
dataset = build_yolo_dataset(get_cfg(), sys.argv[1], batch=16, data=data, mode="train")
loader = build_dataloader(dataset, batch=16, workers=2, device="cpu")
for _ in range(3):
    began = time.perf_counter()
    checksum = 0
    for batch in loader:
        for name in ("img", "bboxes", "cls"):
            checksum = zlib.crc32(batch[name].contiguous().numpy(), checksum)
    print("result", checksum)
    print("rate", len(dataset) / (time.perf_counter() - began))
