"""Checks opscope against ONNX Runtime on the exported models, and on their converted JSON.

Outputs must agree within a relative L2 error of 1e-4, and every dumped tensor within 1e-3. Masked
and non-finite positions must agree exactly. Outputs must have the same bits with and without a
dump or a profile. `diff` and `check` must find nothing. Each model must also run wholly on the
tests' simulated GPU.
"""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from catalog import (
    COMMAND,
    EXPORTERS,
    TEXT_MODELS,
    argument_parser,
    inputs_path,
    model_path,
    opscope,
)
from peers import onnxruntime_session

OUTPUT_TOLERANCE = 1e-4
TENSOR_TOLERANCE = 1e-3
MASKED = -1e30  # Masks hold -Inf or the lowest float.
FLOOR = 1e-9  # Under each element, so that a tensor of zeros has a relative error.

Tensors = dict[str, Any]


def relative_error(ours: Any, theirs: Any) -> float:
    """Infinite unless shapes, dtypes, integers, and masked and non-finite positions all agree."""
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return np.inf
    if ours.dtype.kind != "f":
        return 0.0 if np.array_equal(ours, theirs) else np.inf
    ordinary = np.isfinite(theirs) & (theirs > MASKED)
    if not np.array_equal(ours[~ordinary], theirs[~ordinary], equal_nan=True):
        return np.inf
    expected = theirs[ordinary].astype(np.float64)
    scale = np.linalg.norm(expected) + FLOOR * np.sqrt(max(expected.size, 1))
    return float(np.nan_to_num(np.linalg.norm(ours[ordinary] - expected) / scale, nan=np.inf))


def every_tensor(path: Path, inputs: Tensors) -> Tensors:
    """Each node's outputs, from ONNX Runtime with its optimisations off."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime_session(model.SerializeToString(), optimize=False)
    return dict(zip(names, session.run(names, inputs), strict=True))


def check(model: Path, inputs: Path, output: Any, tensors: Tensors, scratch: Path) -> bool:
    opscope("run", model, "-i", inputs, "-o", scratch / "out.npz")
    opscope("dump", model, "-i", inputs, "-o", scratch / "dump")
    ours = np.load(scratch / "out.npz")["output"]
    entries = json.loads((scratch / "dump/manifest.json").read_text())["tensors"]
    files = {entry["name"]: scratch / "dump" / entry["file"] for entry in entries}
    errors = {name: relative_error(np.load(file), tensors[name]) for name, file in files.items()}
    worst = max(errors, key=lambda name: errors[name])
    output_error = relative_error(ours, output)
    observed = subprocess.run([COMMAND.with_name("opscope-same-bits"), model, inputs])

    problems = {
        "the output differs": output_error > OUTPUT_TOLERANCE,
        f"tensor {worst} differs": errors[worst] > TENSOR_TOLERANCE,
        "tensors are missing": set(files) != set(tensors),
        "dumping changed the output": np.load(files["output"]).tobytes() != ours.tobytes(),
        "observing changed the output": observed.returncode != 0,
    }
    verdict = "; ".join(problem for problem, found in problems.items() if found)
    print(
        f"{model.name:24} {inputs.suffixes[0][1:]:7} output {output_error:.1e}, "
        f"worst of {len(errors):4} tensors {errors[worst]:.1e}  {verdict or 'ok'}",
        flush=True,
    )
    return not verdict


def is_quiet(model: Path, inputs: Path, tensors: Tensors, scratch: Path) -> bool:
    """Whether `diff` and `check` raise no false alarm."""
    np.savez(scratch / "theirs.npz", **tensors)
    for against in ("reference", scratch / "theirs.npz"):
        arguments = ["diff", model, "-i", inputs, "--against", against, "--format", "json"]
        done = subprocess.run([COMMAND, *map(str, arguments)], stdout=subprocess.PIPE)
        report = json.loads(done.stdout)
        own = max(float(row["own"]["max_rel"]) for row in report["tensors"] if row["own"])
        whole = max(float(row["error"]["max_rel"]) for row in report["tensors"])
        print(
            f"{model.name:24} diff, {Path(against).name:10} own {own:.1e}, whole {whole:.1e}",
            flush=True,
        )
        if done.returncode != 0 or report["unmatched"]:
            print(report["first_divergence"], report["unmatched"])
            return False
    return (
        subprocess.run(
            [COMMAND, "check", model, "-i", inputs], stdout=subprocess.DEVNULL
        ).returncode
        == 0
    )


def check_export(folder: Path, name: str, exporter: str, scratch: Path) -> list[bool]:
    original = model_path(folder, name, exporter)
    converted = scratch / original.with_suffix(".json").name
    opscope("convert", original, "-o", converted)
    results = []
    for padded in (False, True) if name in TEXT_MODELS else (False,):
        path = inputs_path(folder, name, padded)
        inputs = dict(np.load(path))
        (output,) = onnxruntime_session(original).run(["output"], inputs)
        tensors = every_tensor(original, inputs)
        results += [check(model, path, output, tensors, scratch) for model in (original, converted)]
    results.append(is_quiet(original, path, tensors, scratch))
    print(f"{original.name:24} on a simulated GPU: ", end="", flush=True)
    simulated = subprocess.run(
        [COMMAND.with_name("opscope-run-cases"), "sim", "fp32", original, path]
    )
    return [*results, simulated.returncode == 0]


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    results = []
    for name in args.models:
        for exporter in EXPORTERS:
            with tempfile.TemporaryDirectory() as scratch:
                results += check_export(args.folder, name, exporter, Path(scratch))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
