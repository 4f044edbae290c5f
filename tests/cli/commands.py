import sys
from pathlib import Path

BIN = Path(sys.executable).parent
RUN = [str(BIN / "dataloader"), "run"]
TORCHRUN = [str(BIN / "torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
