"""`python -m dataloader`."""

import sys

from dataloader.cli import main

if __name__ == "__main__":
    sys.exit(main())
