"""Prints the time to load a model and run it once, and the peak memory, beside ONNX Runtime's.

Each sample is a new process, with the files already in the page cache. opscope's figures are for
the whole process. ONNX Runtime's leave out what Python and its imports had already taken.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from catalog import COMMAND, add_case_options, argument_parser, chosen_cases

ROUNDS = 5
PEER = """
import resource, sys, time
import numpy, peers
feed = dict(numpy.load(sys.argv[2]))
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
peers.onnxruntime_run(sys.argv[1], feed, 2)()
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


def process(*arguments: object) -> tuple[float, float]:
    """Seconds and KiB."""
    start = time.perf_counter()
    with subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"opscope failed on {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss


def ours(model: Path, inputs: Path) -> tuple[float, float]:
    return process("run", model, "-i", inputs, "--threads", 2)


def theirs(model: Path, inputs: Path) -> tuple[float, float]:
    command = [sys.executable, "-c", PEER, str(model.resolve()), str(inputs.resolve())]
    seconds, kib = subprocess.check_output(command, cwd=Path(__file__).parent).split()
    return float(seconds), float(kib)


def main() -> None:
    parser = argument_parser(__doc__)
    add_case_options(parser)
    args = parser.parse_args()
    print(f"{'':34} {'load and first run, ms':>28} {'peak memory, MiB':>28}")
    print(f"{'':34}" + f" {'opscope':>9} {'onnxruntime':>11} {'ratio':>6}" * 2)
    for name, case in chosen_cases(args).items():
        rounds = [(ours(*case), theirs(*case)) for _ in range(ROUNDS)]
        line = f"{name:34}"
        for figure, unit in enumerate((1000, 1 / 1024)):
            a, b = (statistics.median(each[side][figure] for each in rounds) for side in (0, 1))
            line += f" {a * unit:9.0f} {b * unit:11.0f} {a / b:6.2f}"
        print(line, flush=True)
    idle = statistics.median(process("--version")[0] for _ in range(ROUNDS))
    print(f"Of opscope's times, {1000 * idle:.0f} ms is starting the process and its libraries.")


if __name__ == "__main__":
    main()
