"""Test vectors from the nodes of models, judged by what ONNX Runtime computes there."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from test_quantized import FORMS, X, quantize
from vector_tools import Case, compile_c, litert_output

IMAGE = [2, 4, 7, 6]


def every_tensor(path, feed):
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(names, feed), strict=True)) | feed


def vectors(opscope, model, node, *options):
    (listed,) = opscope.json(
        "vectors", model, "-i", "x.npz", "--node", node, "-o", "out", *options
    )["cases"]
    return Case(opscope.folder / listed["folder"]), listed


def channels_last(values):
    return np.moveaxis(values, 1, -1)


def one_node(opscope, op, shape, operands, attrs, then=None, opset=19):
    """Saves the model and its input, and returns ONNX Runtime's output."""
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, np.float32)
    values = [
        each if isinstance(each, np.ndarray) else random.standard_normal(each, np.float32)
        for each in operands
    ]
    weights = [numpy_helper.from_array(value, f"w{i}") for i, value in enumerate(values)]
    nodes = [helper.make_node(op, ["x", *(w.name for w in weights)], ["y"], "/block.0/Op", **attrs)]
    if then:
        weights += [numpy_helper.from_array(np.float32(v), n) for n, v in (("low", 0), ("high", 6))]
        nodes.append(
            helper.make_node(then, ["y", "low", "high"] if then == "Clip" else ["y"], ["z"], "then")
        )
    declared = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(
        nodes, "g", [declared], [onnx.ValueInfoProto(name=nodes[-1].output[0])], weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, opscope.folder / "m.onnx")
    np.savez(opscope.folder / "x.npz", x=x)
    return every_tensor(opscope.folder / "m.onnx", {"x": x})[nodes[-1].output[0]]


POOL = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 1]}
NODES = [
    (
        "conv",
        "Conv",
        IMAGE,
        [(6, 2, 3, 2), (6,)],
        {"group": 2, "pads": [2, 0, 1, 1], "dilations": [1, 2]},
    ),
    ("conv", "Conv", [1, 3, 9], [(5, 3, 4)], {"auto_pad": "SAME_LOWER", "strides": [2]}),
    ("depthwise_conv", "Conv", IMAGE, [(8, 1, 3, 3), (8,)], {"group": 4, "strides": [2, 2]}),
    ("fully_connected", "MatMul", [2, 3, 9], [(9, 5)], {}),
    (
        "fully_connected",
        "Gemm",
        [9, 2],
        [(5, 9), (1, 5)],
        {"transA": 1, "transB": 1, "alpha": -0.5, "beta": 2.0},
    ),
    ("average_pool", "AveragePool", IMAGE, [], POOL),
    ("average_pool", "AveragePool", IMAGE, [], POOL | {"count_include_pad": 1}),
    ("average_pool", "GlobalAveragePool", IMAGE, [], {}),
    ("average_pool", "ReduceMean", IMAGE, [np.array([-1, -2])], {}),
    ("max_pool", "MaxPool", IMAGE, [], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("add", "Add", IMAGE, [(4, 1, 1)], {}),
    ("mul", "Mul", [3, 5], [()], {}),
    ("softmax", "Softmax", IMAGE, [], {"axis": 1}),
    ("Sigmoid", "Sigmoid", IMAGE, [], {}),
    ("LayerNormalization", "LayerNormalization", [3, 8], [(8,), (8,)], {}),
    ("MatMul", "MatMul", [2, 3, 9], [(2, 9, 5)], {}),
    ("Reshape", "Reshape", IMAGE, [np.array([2, -1])], {}),
]


@pytest.mark.parametrize("kind", ["int8", "int16"])
@pytest.mark.parametrize(
    ("form", "op", "shape", "operands", "attrs"), NODES, ids=[n[1] for n in NODES]
)
def test_a_float_node(opscope, kind, form, op, shape, operands, attrs):
    expected = one_node(opscope, op, shape, operands, attrs)
    case, listed = vectors(opscope, "m.onnx", "/block.0/Op", "--type", kind)
    assert (listed["name"], listed["op"], listed["dtype"]) == ("block_0_op", form, kind)
    assert len(listed["warnings"]) == (form == op)
    if form != op and (expected.ndim == 4 or op == "Conv"):
        expected = channels_last(expected)
    real, level = case.real_output()
    np.testing.assert_allclose(real, expected.ravel(), atol=2 * level + 0.012 * np.ptp(expected))
    compile_c(
        opscope.folder, '#include "out/block_0_op/test_data.h"\nint main(void) { return 0; }\n'
    )


@pytest.mark.parametrize(("then", "activation"), [("Relu", "relu"), ("Clip", "relu6")])
def test_an_activation_brings_its_layer(opscope, then, activation):
    expected = one_node(opscope, "Conv", IMAGE, [(5, 4, 3, 3), (5,)], {"pads": [1] * 4}, then)
    case, listed = vectors(opscope, "m.onnx", "then", "--name", "Fused", "--weight-type", "int8")
    assert (listed["name"], listed["op"]) == ("fused", "conv")
    np.testing.assert_allclose(case.real_output()[0], channels_last(expected).ravel(), atol=0.3)
    spec = {
        "op": "conv",
        "shape": [2, 7, 6, 4],
        "out_channels": 5,
        "filter": [3, 3],
        "padding": "same",
    }
    np.testing.assert_array_equal(
        case.arrays["output_ref"], litert_output(spec | {"activation": activation}, case).ravel()
    )


def signed(levels):
    return levels.astype(int) - (128 if levels.dtype == np.uint8 else 0)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_node_keeps_the_models_integers(opscope, form, per_channel):
    path = quantize(opscope, form, per_channel)
    tensors, graph = every_tensor(path, {"x": X}), onnx.load(path).graph
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    name, coded = (
        ("{}", "{}_QuantizeLinear_Output") if form == "QDQ" else ("{}_quant", "{}_quantized")
    )

    case, listed = vectors(opscope, path, name.format("conv1"))
    assert listed["warnings"] == []
    for array, values in {
        "input": tensors[coded.format("x")],
        "weights": stored["w1_quantized"],
    }.items():
        np.testing.assert_array_equal(case.arrays[array], signed(channels_last(values)).ravel())
    np.testing.assert_array_equal(case.arrays["biases"], stored["b1_quantized"])
    outputs = {"conv1": "r1" if form == "QDQ" else "c1", "conv3": "c3", "add": "sum", "head": "y"}
    for node, output in outputs.items():
        case, _ = vectors(opscope, path, name.format(node), "--rounding", "single")
        expected = signed(channels_last(tensors[coded.format(output)])).ravel()
        assert np.abs(case.arrays["output_ref"] - expected).max() <= 1
        assert np.mean(case.arrays["output_ref"] != expected) < 0.02


@pytest.mark.parametrize("form", FORMS)
def test_every_node_of_a_quantized_model_compiles(opscope, form):
    path = quantize(opscope, form)
    nodes = opscope.json("inspect", path)["nodes"]
    listed = [vectors(opscope, path, node["name"])[1] for node in nodes]
    assert [each["op"] for each in listed].count("conv") == 3
    assert {"fully_connected", "add", "max_pool"} <= {each["op"] for each in listed}
    includes = "".join(f'#include "{each["folder"]}/test_data.h"\n' for each in listed)
    compile_c(opscope.folder, includes + "int main(void) { return 0; }\n")


def test_refusals(opscope):
    model = opscope.graph([("Sqrt", ["x"], "root"), ("Softmax", ["root"], "y")])
    np.savez(opscope.folder / "x.npz", x=np.float32([1, -1]))
    given = ["vectors", model, "-i", "x.npz", "-o", "out"]
    assert "node 'y' (Softmax): expected numbers to quantize, found NaN" in opscope.error(
        *given, "--node", "y"
    )
    assert "did you mean 'root'" in opscope.error(*given, "--node", "roots")
    assert "for a spec" in opscope.error(*given, "--node", "y", "--regenerate", "all")
    assert not (opscope.folder / "out").exists()
