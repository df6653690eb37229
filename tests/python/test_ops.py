"""The reference kernels against ONNX Runtime on every op case, and each case as an ONNX file."""

import contextlib
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import BIN
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

CASES = [
    f"{path.stem}_{number}"
    for path in sorted((Path(__file__).parents[1] / "cases").iterdir())
    if path.stem != "unjudged"
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line and not line.startswith("#")
]
FLOAT_ATTRIBUTES = {"alpha", "beta", "epsilon", "min", "max", "value"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([BIN / "opscope-export-cases", folder], check=True)
    return folder


def tensor(entry, name=""):
    data = [float(value) if isinstance(value, str) else value for value in entry["data"]]
    return numpy_helper.from_array(np.array(data, entry["dtype"]).reshape(entry["shape"]), name)


def attribute(name, value):
    if isinstance(value, dict):
        return tensor(value["tensor"])
    return float(value) if name in FLOAT_ATTRIBUTES else value


def to_onnx(graph):
    nodes = [
        helper.make_node(
            node["op"],
            node["inputs"],
            node["outputs"],
            domain=node.get("domain"),
            **{name: attribute(name, value) for name, value in node.get("attrs", {}).items()},
        )
        for node in graph["nodes"]
    ]
    inputs = [
        helper.make_tensor_value_info(
            each["name"], helper.np_dtype_to_tensor_dtype(np.dtype(each["dtype"])), each["shape"]
        )
        for each in graph["inputs"]
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in graph["outputs"]]
    weights = [tensor(entry, name) for name, entry in graph.get("constants", {}).items()]
    return helper.make_model(
        helper.make_graph(nodes, "case", inputs, outputs, weights),
        opset_imports=[
            helper.make_opsetid("", graph["opset"]),
            helper.make_opsetid("com.microsoft", 1),
        ],
        ir_version=10,
    )


def onnxruntime_outputs(model, inputs):
    """Empty for what it is known to get wrong."""
    # Its approximations clamp NaN and extreme values. Its products of bytes saturate on some CPUs.
    ops = {node.op_type for node in model.graph.node}
    if ops & {"MatMulInteger", "QLinearMatMul", "QLinearConv"} or not all(
        np.isfinite(value).all() for value in inputs.values()
    ):
        return []
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def numpy_outputs(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


def expected_outputs(model, inputs):
    with contextlib.suppress(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        if outputs := onnxruntime_outputs(model, inputs):
            return outputs
    return numpy_outputs(model, inputs)


def assert_close(found, expected, rounding=0):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    sizes = np.abs(expected[np.abs(expected) < 1e4])
    tolerance = max(rounding, 1e-3 if expected.dtype == np.float16 else 2e-5)
    floor = tolerance * float(sizes.astype(float).mean()) if sizes.size else 0
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=floor)


@pytest.mark.parametrize("case", CASES)
def test_case(case, exported, opscope):
    graph = json.loads((exported / f"{case}.json").read_text())
    inputs = dict(np.load(exported / f"{case}.inputs.npz"))
    model = to_onnx(graph)
    onnx.save(model, opscope.folder / "case.onnx")
    given = ["-i", exported / f"{case}.inputs.npz"] if inputs else []
    opscope("run", "case.onnx", *given, "-o", "out.npz")

    reference = np.load(exported / f"{case}.outputs.npz")
    imported = np.load(opscope.folder / "out.npz")
    for name, expected in zip(graph["outputs"], expected_outputs(model, inputs), strict=True):
        assert_close(reference[name], np.asarray(expected))
        assert_close(imported[name], np.asarray(expected))
