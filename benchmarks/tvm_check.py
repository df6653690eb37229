"""Holds opscope to TVM on what tvm_models.py has compiled: the same bits in every tensor and from
every container, and its time beside TVM's own graph executor's, in interleaved rounds."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from catalog import opscope
from turns import Turn, interleave, our_turn

THREADS = 2


def parts(case: Path) -> list[object]:
    return ["--lib", case / "mod.so", "--params", case / "mod.params"]


def dumped(case: Path, model: Path, *options: object) -> dict[str, Any]:
    """Under TVM's "NODE:OUTPUT"."""
    nodes = json.loads(opscope("inspect", model, *options, "--format", "json"))["nodes"]
    keys = {name: f"{n['index']}:{i}" for n in nodes for i, name in enumerate(n["outputs"])}
    with tempfile.TemporaryDirectory() as scratch:
        opscope("dump", model, *options, "-i", case / "inputs.npz", "-o", f"{scratch}/d.npz")
        return {keys[name]: value for name, value in np.load(f"{scratch}/d.npz").items()}


def same_bits(case: Path) -> bool:
    expected = dict(np.load(case / "expected.npz"))
    runs = [dumped(case, case / "mod.json", *parts(case))]
    runs += [
        dumped(case, path, "--allow-native") for path in (case / "whole.so", *case.glob("*.tar"))
    ]
    same = all(
        run.keys() == expected.keys()
        and all(
            (run[key].dtype, run[key].shape, run[key].tobytes()) == (x.dtype, x.shape, x.tobytes())
            for key, x in expected.items()
        )
        for run in runs
    )
    print(
        f"{case.name:11} {len(expected):3} tensors from {len(runs)} containers: "
        f"{'same bits' if same else 'DIFFERENT'}",
        end="",
    )
    return same


def time_in_tvm(case: Path, runs: int) -> None:
    """By TVM's own timer, so that Python is no part of it."""
    import tvm
    from tvm.contrib import graph_executor

    executor = graph_executor.GraphModule(
        tvm.runtime.load_module(str(case / "whole.so"))["default"](tvm.cpu())
    )
    executor.set_input(**np.load(case / "inputs.npz"))
    executor.run()
    print(1000 * executor.module.time_evaluator("run", tvm.cpu(), number=1, repeat=runs)().median)


def their_turn(case: Path) -> Turn:
    """A process of its own for each turn, as opscope has, so that neither's threads spin on."""

    def turn(runs: int) -> float:
        command = [sys.executable, __file__, str(case), "--time", str(runs)]
        return float(
            subprocess.check_output(command, env=os.environ | {"TVM_NUM_THREADS": str(THREADS)})
        )

    return turn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--time", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.time:
        time_in_tvm(args.folder, args.time)
        return 0
    results = []
    for case in sorted(path.parent for path in args.folder.glob("*/expected.npz")):
        results.append(same_bits(case))
        turns = [
            our_turn(case / "mod.json", case / "inputs.npz", [*parts(case), "--threads", THREADS]),
            their_turn(case),
        ]
        ours, theirs = interleave(turns, args.rounds)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        print(
            f"; {statistics.median(ours):.2f} ms, TVM {statistics.median(theirs):.2f} ms, "
            f"ratio {statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
