"""The reference kernels on the op cases of one node, in every dtype that the op takes."""

import contextlib
import copy
import json
import subprocess

import numpy as np
import onnxruntime
import pytest
from conftest import BIN
from onnx_text import write_model
from test_ops import assert_close, numpy_outputs, onnxruntime_outputs, to_onnx

DTYPES = ["bool", "float16", "bfloat16", "float32", "float64"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
# These round a computed fraction to an integer, so float32's own error can move it by one.
ROUNDING = {"Erf", "Resize", "GridSample", "QLinearConv"}
# No other program runs some forms of these, so there the C++ tests alone compare our two kernels.
ONLY_OURS = {("QAttention", "int8"), ("QLinearConcat", "int8"), ("Pad", "int64")}
ONLY_OURS |= {("QuantizeLinear", dtype) for dtype in ("int32", "uint32", "uint8")}
ONLY_OURS |= {("MatMulNBits", "float32")}  # 8 bits with float zero points.


def retyped(graph, inputs, dtype, to):
    """The same case with the same values, and with `to` in place of `dtype`."""
    graph = copy.deepcopy(graph)
    for entry in (*graph["inputs"], *graph.get("constants", {}).values()):
        if entry["dtype"] == dtype:
            entry["dtype"] = to
    return graph, {x["name"]: inputs[x["name"]].astype(x["dtype"]) for x in graph["inputs"]}


def judgements(graph, inputs, dtype):
    """ONNX Runtime's alone, if it runs the case as it is. It lacks most ops in the rarer dtypes,
    though. Then onnx.reference may judge, or either on the same values in a usual dtype."""
    usual = ["float32"] if "float" in dtype else ["int64", "int32", "float32"]
    # Its antialiased Resize of int8 is wrong for negative values.
    trusted = dtype != "int8" or "antialias" not in graph["nodes"][0].get("attrs", {})
    for to in (dtype, *usual):
        other, values = retyped(graph, inputs, dtype, to)
        for judge in (onnxruntime_outputs, numpy_outputs):
            outputs = []
            with contextlib.suppress(Exception):  # Each has its own ways to refuse.
                outputs = judge(to_onnx(other), values)
            if outputs:
                yield outputs
                if trusted and (to, judge) == (dtype, onnxruntime_outputs):
                    return


def in_float32(graph, inputs, dtype, opscope):
    graph, inputs = retyped(graph, inputs, dtype, "float32" if "float" in dtype else dtype)
    (opscope.folder / "g.json").write_text(json.dumps(graph))
    np.savez(opscope.folder / "in.npz", **inputs)
    opscope("run", "g.json", "-i", "in.npz", "-o", "out.npz")
    outputs = np.load(opscope.folder / "out.npz")
    return [outputs[name] for name in graph["outputs"]]


def assert_agrees(found, expected, dtype, op):
    expected = np.asarray(expected)
    if expected.dtype.name == "bfloat16":  # An .npz holds it widened.
        expected = expected.astype(np.float32)
    if found.dtype.name == dtype:
        with np.errstate(all="ignore"):
            expected = expected.astype(dtype)
    if op == "Pow" and expected.dtype == np.int64:  # x86 gives this for a NaN, and we give 0.
        expected = np.where(expected == np.iinfo(np.int64).min, 0, expected)
    if op in ROUNDING and found.dtype.kind != "f":
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=1)
    else:
        assert_close(found, expected, {"bfloat16": 2**-7, "float16": 2**-10}.get(dtype, 0))


def problem_of(path, dtype, opscope):
    graph = json.loads(path.read_text())
    inputs = dict(np.load(path.with_suffix(".inputs.npz")))
    found = np.load(path.with_suffix(".outputs.npz"))
    op = graph["nodes"][0]["op"]
    judged = judgements(graph, inputs, dtype)
    if path.stem.startswith("unjudged"):
        judged = [in_float32(graph, inputs, dtype, opscope)]
    problem = None if (op, dtype) in ONLY_OURS else "nothing can judge it"
    for outputs in judged:
        try:
            for name, expected in zip(graph["outputs"], outputs, strict=True):
                assert_agrees(found[name], expected, dtype, op)
            return None
        except AssertionError as error:
            problem = " ".join(str(error).split())[:300]
    return problem and f"{path.stem} ({op}): {dtype} {problem}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_op_in(dtype, opscope):
    subprocess.run([BIN / "opscope-export-cases", opscope.folder, dtype], check=True)
    paths = sorted(opscope.folder.glob("*.json"))
    assert len(paths) > 20
    problems = [problem for path in paths if (problem := problem_of(path, dtype, opscope))]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.parametrize(("to", "least"), [(21, 0), (22, -8)])
def test_a_cast_to_4_bits_rounds_as_in_onnx_runtime(opscope, to, least):
    text = f"g (float[61] x) => (int32[61] y) {{ a = Cast <to = {to}> (x) y = Cast <to = 6> (a) }}"
    write_model(opscope, text, opset=21)
    x = np.linspace(least, least + 15, 61, dtype=np.float32)
    np.save(opscope.folder / "x.npy", x)
    opscope("run", "m.onnx", "-i", "x.npy", "-o", "y.npy")
    (expected,) = onnxruntime.InferenceSession(opscope.folder / "m.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(np.load(opscope.folder / "y.npy"), expected)
