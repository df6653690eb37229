"""Starts the command, which is the same program as in a C++ installation."""

import os
import signal
import sys
from pathlib import Path

from ._affinity import usable_cpus


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    os.sched_setaffinity(0, usable_cpus())
    os.execv(Path(__file__).parent / "bin/opscope", ["opscope", *sys.argv[1:]])


if __name__ == "__main__":
    main()
