"""``python -m robustcvx``."""

import sys

from robustcvx.cli import main

if __name__ == "__main__":
    sys.exit(main())
