"""Memory over 100,000 runs of changing shapes, a model over 2 GiB, and how soon a limit refuses."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python"))
conftest = importlib.import_module("conftest")  # Which puts the built package on the path.
test_limits = importlib.import_module("test_limits")

import opscope  # noqa: E402


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def changing_shapes(folder: Path) -> None:
    """Far more shapes than the plan cache holds, and a second stage whose shape is the data's."""
    random = np.random.default_rng(0)
    weights = {"k": (8, 4, 3, 3), "g": (4, 4, 3, 3)}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in weights.items()}
    opscope.save_tensors(folder / "w.npz", arrays)
    pads = {"pads": [1, 1, 1, 1]}
    nodes = [
        {"op": "Conv", "inputs": ["x", "k"], "outputs": ["a"], "attrs": pads},
        {"op": "Conv", "inputs": ["a", "g"], "outputs": ["b"], "attrs": pads | {"group": 2}},
        ("Relu", ["b"], "c"),
        ("Softmax", ["c"], "d"),
        ("NonZero", ["c"], "e"),
        ("Neg", ["e"], "f"),
    ]
    name = conftest.Command(folder).graph(
        nodes, {"x": [1, 4, "h", "w"]}, params="w.npz", outputs=["d", "f"]
    )
    executor = opscope.GraphExecutor(opscope.Model.load(folder / name), threads=1)
    marks = {}
    for run in range(1, 100_001):
        shape = (1, 4, *random.integers(1, 25, 2))
        executor.set_input(0, random.standard_normal(shape, np.float32))
        executor.run()
        executor.get_output(1)
        if run in (10_000, 50_000, 100_000):
            marks[run] = round(resident_mib(), 1)
    print(f"Resident MiB after so many runs over 576 shapes: {marks}", flush=True)


def large_model(folder: Path) -> None:
    """One weight of 2.25 GiB, all of which a MatMul reads."""
    size = 24_576
    weight = np.lib.format.open_memmap(folder / "w.npy", "w+", np.float32, (size, size))
    rows = np.arange(size)
    weight[rows, rows[::-1]] = 2
    weight.flush()
    opscope.save_tensors(folder / "w.safetensors", {"w": weight})
    command = conftest.Command(folder)
    name = command.graph([("MatMul", ["x", "w"], "y")], {"x": [2, size]}, params="w.safetensors")
    command("run", name, "--save-inputs", "x.npy", "-o", "y.npy")
    same = np.array_equal(np.load(folder / "y.npy"), 2 * np.load(folder / "x.npy")[:, ::-1])
    print(f"A weight of {weight.nbytes / 2**30} GiB: {'exact' if same else 'WRONG'}", flush=True)


def refusals(folder: Path) -> None:
    command = conftest.Command(folder)
    for case, write in test_limits.PAST.items():
        options = write(command) or ()
        start = time.perf_counter()
        command.error("run", "g.json", "--threads", 1, *options, preexec_fn=test_limits.cap)
        print(f"Past {case:28}{time.perf_counter() - start:5.2f} s", flush=True)


def main() -> None:
    for part in (refusals, changing_shapes, large_model):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
