"""One case of a sweep, and the process that runs it."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._core import DebugExecutor, DiffReport, Model, generate_inputs, load_tensors
from ._display import cells
from ._onnxruntime import reference_tensors

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Case:
    model: str
    shape: dict[str, Any]
    options: dict[str, Any]
    sample: str | None  # A file of inputs.
    against: str | dict[str, Any] | None  # None for a profile.
    keywords: dict[str, Any]  # Of `profile` or `diff`.

    @property
    def is_measurement(self) -> bool:
        return self.against is None

    @property
    def gpus(self) -> int:
        """How many a machine must have."""
        sides = [self.options, self.against if isinstance(self.against, dict) else {}]
        found = [re.fullmatch(r"cuda(?::(\d+))?", str(side.get("device"))) for side in sides]
        return max(int(each[1] or 0) + 1 if each else 0 for each in found)

    @property
    def other_model(self) -> str | None:
        is_word = self.against in ("reference", "onnxruntime")
        return self.against if isinstance(self.against, str) and not is_word else None


@contextlib.contextmanager
def holding_machine(alone: bool) -> Iterator[None]:
    """Among all the sweeps that run here, whoever started them."""
    path = Path(tempfile.gettempdir()) / "opscope-sweep.lock"
    with contextlib.suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o444)
    with path.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def set_inputs(case: Case, executor: DebugExecutor) -> None:
    given = load_tensors(case.sample) if case.sample else {}
    if list(given) == [""] and len(executor.inputs) == 1:
        given = {executor.inputs[0].name: given[""]}
    executor.set_inputs(given)
    dims = {name: size for name, size in case.shape.items() if isinstance(size, int)}
    shapes = {name: sizes for name, sizes in case.shape.items() if name not in dims}
    executor.set_inputs(generate_inputs(executor.model, given, shapes, dims))


def diff(case: Case, executor: DebugExecutor) -> DiffReport:
    if case.against == "reference":
        return executor.diff_reference_kernels(**case.keywords)
    if case.against == "onnxruntime":
        inputs = {each.name: executor.get_input(each.name) for each in executor.inputs}
        return executor.diff(reference_tensors(case.model, inputs), **case.keywords)
    model = Model.load(case.other_model) if case.other_model else executor.model
    options = case.options | (case.against if isinstance(case.against, dict) else {})
    return executor.diff(DebugExecutor(model, **options), **case.keywords)


def run_case(case: Case) -> Row:
    with holding_machine(case.is_measurement):
        row: Row = {"host": socket.gethostname(), "started": time.time()}
        try:
            executor = DebugExecutor(Model.load(case.model), **case.options)
            row |= cells(executor.machine)
            set_inputs(case, executor)
            if case.is_measurement:
                row["report"] = executor.profile(**case.keywords).to_json()
            else:
                row["report"] = diff(case, executor).to_json()
        except Exception as error:  # Another attempt would end the same way.
            row["error"] = str(error)
        return row | {"ended": time.time()}


def main() -> None:
    """Reads a case from standard input, and writes its row to standard output."""
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # Whatever a library prints.
        json.dump(run_case(Case(**json.load(sys.stdin))), results)
