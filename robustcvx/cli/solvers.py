"""``robustcvx solvers``."""

import argparse

from robustcvx.convex.solvers import solvers


def run(options: argparse.Namespace) -> int:
    print(solvers())
    return 0
