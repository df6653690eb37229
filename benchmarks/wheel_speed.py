"""Prints the time of the wheel in dist/ over that of the source build, from interleaved rounds.

Each side is a Python process of its own. The third has imported and used PyTorch first.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from catalog import COMMAND, add_case_options, argument_parser, chosen_cases
from turns import Turn, interleave

ROOT = Path(__file__).resolve().parents[1]
TORCH_FIRST = "import torch; x = torch.ones(512, 512); (x @ x).exp().sum()\n"
SIDE = """
import sys, opscope
executor = opscope.DebugExecutor(opscope.Model.load(sys.argv[1]), threads=2)
executor.set_inputs(opscope.load_tensors(sys.argv[2]))
for runs in sys.stdin:
    print(executor.bench(runs=int(runs), warmup=1).median_us / 1000, flush=True)
"""


def side(package: Path, script: str, case: tuple[Path, Path]) -> Turn:
    process = subprocess.Popen(
        [sys.executable, "-c", script, *case],
        env=os.environ | {"PYTHONPATH": str(package)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def turn(runs: int) -> float:
        assert process.stdout
        print(runs, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    turn(1)
    return turn


def main() -> None:
    parser = argument_parser(__doc__)
    add_case_options(parser)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
        places = ["--find-links", str(ROOT / "dist"), "--target", folder]
        subprocess.run([*install, *places, "opscope"], check=True)
        source, wheel = COMMAND.parents[1] / "python", Path(folder)
        print(f"{'':34} source, ms   wheel  after PyTorch")
        rows = []
        for name, case in chosen_cases(args).items():
            sides = [(source, SIDE), (wheel, SIDE), (wheel, TORCH_FIRST + SIDE)]
            ours, *others = interleave([side(*each, case) for each in sides], args.rounds, 0.3, 0.1)
            rows.append([statistics.median(map(float.__truediv__, x, ours)) for x in others])
            print(f"{name:34} {statistics.median(ours):10.2f}", *(f"{x:7.3f}" for x in rows[-1]))
        means = map(statistics.geometric_mean, zip(*rows, strict=True))
        print(f"{'geometric mean':45}", *(f"{x:7.3f}" for x in means))


if __name__ == "__main__":
    main()
