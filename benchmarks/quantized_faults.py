"""Holds `diff` against the float original to two things, on the zoo's int8 models.

Each must pass as it is. Each of 50 seeded faults, planted in one layer, must be named.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from catalog import COMMAND, inputs_path
from onnx import numpy_helper

ORIGINALS = {
    "resnet18_unsigned_qdq": "resnet18.legacy",
    "squeezenet1_1_unsigned_qdq": "zoo/family_squeezenet1_1",
    "mobilenetv2_qdq": "mobilenetv2.legacy",
    "minilm_qdq": "minilm.legacy",
    "minilm_dynamic": "minilm.legacy",
    "minilm_operators": "minilm.legacy",
    "resnet50_operators": "resnet50.legacy",
    "resnet50_qdq": "resnet50.legacy",
    "efficientnet_b0_unsigned_qdq": "zoo/family_efficientnet_b0",
}
KINDS = ("scale", "zero point", "axis", "clipped range")
PRODUCTS = ("Conv", "MatMul", "Gemm", "QLinearConv", "QLinearMatMul", "MatMulInteger")


def plant(model: onnx.ModelProto, kind: str, chooser: random.Random) -> str | None:
    """Returns the layer's name, or None if the one drawn cannot have this fault."""
    stored = {each.name: each for each in model.graph.initializer}
    makers = {name: node for node in model.graph.node for name in node.output}
    node = chooser.choice([each for each in model.graph.node if each.op_type in PRODUCTS])
    weights = node.input[3 if node.op_type.startswith("QLinear") else 1]
    source = makers.get(weights)
    stem = (source.input[0] if source else weights).removesuffix("_quantized")
    if f"{stem}_quantized" not in stored:
        return None

    def change(name: str, how: Any) -> None:
        old = numpy_helper.to_array(stored[name])
        stored[name].CopyFrom(numpy_helper.from_array(np.asarray(how(old), old.dtype), name))

    if kind == "scale":
        factor = chooser.choice([0.5, 0.8, 1.25, 2])
        change(f"{stem}_scale", lambda scale: scale * factor)
    elif kind == "zero point":
        change(f"{stem}_zero_point", lambda zero: zero + 4)
    elif kind == "axis":
        dims = stored[f"{stem}_quantized"].dims
        if not source or not stored[f"{stem}_scale"].dims or dims[0] != dims[1]:
            return None
        axis = next(each for each in source.attribute if each.name == "axis")
        axis.i = 1 - axis.i
    else:
        readers = [each for each in model.graph.node if node.output[0] in each.input]
        if not source or readers[0].op_type != "QuantizeLinear":
            return None
        change(readers[0].input[1], lambda scale: scale / 8)
    return str(node.name)


def diff(path: Path, name: str, folder: Path) -> Any:
    inputs, original = inputs_path(folder / "zoo", f"int8_{name}"), f"{ORIGINALS[name]}.onnx"
    command = [COMMAND, "diff", path, "-i", inputs, "--against", folder / original]
    done = subprocess.run([*map(str, command), "--format", "json"], capture_output=True)
    return json.loads(done.stdout)["first_divergence"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    paths = {name: args.folder / f"zoo/int8_{name}.onnx" for name in ORIGINALS}
    failures = 0
    for name, path in paths.items():
        found = diff(path, name, args.folder)
        print(f"{name}: {'passes' if not found else found}", flush=True)
        failures += bool(found)
    chooser = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as temporary:
        for trial in range(50):
            kind, layer = KINDS[trial % len(KINDS)], None
            while not layer:
                name = chooser.choice(list(paths))
                model = onnx.load(paths[name])
                layer = plant(model, kind, chooser)
            onnx.save(model, Path(temporary, "m.onnx"))
            found = diff(Path(temporary, "m.onnx"), name, args.folder)
            # In the dynamic form, the layer ends in a Mul that is named after it.
            if not found or not found["node"].startswith(layer):
                print(f"missed: the {kind} of {layer} in {name}; found {found}", flush=True)
                failures += 1
    print(f"{failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
