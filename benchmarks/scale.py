"""How loading, planning, profiling and dumping grow from 10,000 to 100,000 nodes.

A time is the whole CPU time of the command, and the least of some rounds.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from catalog import COMMAND

Node = dict[str, Any]
SIZES = (10_000, 100_000)
VERBS = {
    "load": ["inspect", "--top", "1"],
    "plan": ["inspect", "--plan", "--top", "1"],
    "profile": ["profile", "--runs", "6", "-o", "profile.json"],
    "dump": ["dump", "-o", "dump"],
}


def node(op: str, inputs: list[str], output: str, **attrs: object) -> Node:
    return {"name": output, "op": op, "inputs": inputs, "outputs": [output], "attrs": attrs}


def deep(count: int) -> list[Node]:
    ops = ["Sin", "Add", "Tanh", "Identity", "MatMul"]
    extra = {"Add": ["x"], "MatMul": ["w"]}
    return [
        node(ops[i % 5], [f"t{i - 1}" if i else "x", *extra.get(ops[i % 5], [])], f"t{i}")
        for i in range(count)
    ]


def wide(count: int) -> list[Node]:
    """All of its tensors are alive at once."""
    nodes = [node(["Sin", "Neg"][i % 2], ["x"], f"t{i}") for i in range(count - 1)]
    return [*nodes, node("Concat", [each["name"] for each in nodes], "y", axis=0)]


def mirrored(count: int) -> list[Node]:
    """Deep and wide: the second half reads the first in reverse, as a backward pass does."""
    half = count // 2
    up = [node("Sin", [f"t{i - 1}" if i else "x"], f"t{i}") for i in range(half)]
    return up + [
        node("Mul", [f"t{i - 1}", f"t{count - 1 - i}"], f"t{i}") for i in range(half, count)
    ]


SHAPES: dict[str, Callable[[int], list[Node]]] = {"deep": deep, "wide": wide, "mirrored": mirrored}


def write_graph(path: Path, nodes: list[Node]) -> None:
    weights = {"dtype": "float32", "shape": [4, 4], "data": [0.25] * 16}
    graph = {"format": "opscope", "version": 1, "constants": {"w": weights}, "nodes": nodes}
    graph |= {"inputs": [{"name": "x", "dtype": "float32", "shape": [2, 4]}]}
    path.write_text(json.dumps(graph | {"outputs": nodes[-1]["outputs"]}))


def cpu_seconds(arguments: list[str], folder: Path) -> float:
    """With a stack of 1 MiB, which recursion along the graph would overflow."""
    shutil.rmtree(folder / "dump", ignore_errors=True)
    process = subprocess.Popen(
        [COMMAND, *arguments, "g.json", "--threads", "1"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20)),
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"opscope {' '.join(arguments)} failed with status {status}")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--verbs", nargs="+", choices=VERBS, default=list(VERBS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(size)) for size in SIZES]
        for shape in args.shapes:
            for size, folder in zip(SIZES, folders, strict=True):
                folder.mkdir(exist_ok=True)
                write_graph(folder / "g.json", SHAPES[shape](size))
            for verb in args.verbs:
                rounds = [
                    [cpu_seconds(VERBS[verb], f) for f in folders] for _ in range(args.rounds)
                ]
                small, large = map(min, zip(*rounds, strict=True))
                print(
                    f"{shape:9}{verb:8}{small:6.2f} s {large:6.2f} s  {large / small:5.1f} x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
