"""Models from ONNX Runtime's quantizer: their results, and finding where they lose accuracy."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

X = np.random.default_rng(1).standard_normal((2, 3, 8, 8), np.float32)
FORMS = ["QDQ", "QOperator", "dynamic"]


def network(outlier=False):
    random = np.random.default_rng(0)
    shapes = {
        "w1": (8, 3, 3, 3),
        "b1": (8,),
        "w2": (8, 8, 3, 3),
        "w3": (8, 8, 1, 1),
        "w4": (128, 10),
    }
    weights = {
        name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()
    }
    if (
        outlier
    ):  # On a channel that is always 0: it does nothing but waste the other weights' levels.
        weights["b1"][0] = -100
        weights["w2"][0, 0, 0, 0] = 60
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["c1"], "conv1", pads=[1] * 4),
        node("Relu", ["c1"], ["r1"], "relu1"),
        node("Conv", ["r1", "w2"], ["c2"], "conv2", pads=[1] * 4),
        node("Add", ["c2", "r1"], ["sum"], "add"),
        node("MaxPool", ["sum"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["pooled", "w3"], ["c3"], "conv3"),
        node("Flatten", ["c3"], ["flat"], "flatten"),
        node("MatMul", ["flat", "w4"], ["y"], "head"),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, 10])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


class Calibration:
    def __init__(self):
        batches = iter([{"x": X}])
        self.get_next = lambda: next(batches, None)


def quantize(opscope, form, per_channel=False, outlier=False):
    """Seven-bit weights, because ONNX Runtime's sums saturate with eight on some CPUs."""
    source, path = opscope.folder / "float.onnx", opscope.folder / "int8.onnx"
    onnx.save(network(outlier), source)
    np.savez(opscope.folder / "x.npz", x=X)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, per_channel=per_channel, reduce_range=True)
    else:
        quantization.quantize_static(
            source,
            path,
            Calibration(),
            quantization.QuantFormat[form],
            per_channel=per_channel,
            reduce_range=True,
            activation_type=quantization.QuantType["QInt8" if form == "QDQ" else "QUInt8"],
        )
    return path


def change_weight(path, name, change):
    model = onnx.load(path)
    (weight,) = (each for each in model.graph.initializer if each.name == name)
    value = numpy_helper.to_array(weight)
    weight.CopyFrom(numpy_helper.from_array(np.asarray(change(value), value.dtype), name))
    onnx.save(model, path)


def report(opscope, *arguments, code=0):
    return json.loads(opscope(*arguments, "-i", "x.npz", "--format", "json", code=code).stdout)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_matches_onnx_runtime_on_integer_kernels(opscope, form, per_channel):
    path = quantize(opscope, form, per_channel)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, {"x": X})
    opscope("run", path, "-i", "x.npz", "-o", "y.npz")
    np.testing.assert_allclose(
        np.load(opscope.folder / "y.npz")["y"], expected, atol=np.ptp(expected) / 250
    )

    steps = report(opscope, "inspect", path, "--plan")["steps"]
    products = [step for step in steps if "Conv" in step["op"] or "MatMul" in step["op"]]
    assert len(products) == 4
    assert all("int8" in step["kernel"] for step in products), products
    assert report(opscope, "diff", path)["first_divergence"] is None
    assert report(opscope, "check", path)["first_bad_scale"] is None


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_dropped_relu_is_matched_to_the_dequantized_tensor(opscope, form):
    path = quantize(opscope, form)
    assert "Relu" not in {node.op_type for node in onnx.load(path).graph.node}
    coded = "r1_DequantizeLinear_Output" if form == "QDQ" else "c1_quantized"

    forward = report(opscope, "diff", path, "--against", "float.onnx")
    (row,) = (row for row in forward["tensors"] if row["reference"] == "r1")
    assert row["name"] == coded
    assert row["node"].startswith("conv1")
    assert row["error"]["sqnr_db"] > 30
    assert forward["unmatched"] == []
    assert {"c2", "sum", "c3", "y"} <= {row["reference"] for row in forward["tensors"]}

    backward = report(opscope, "diff", "float.onnx", "--against", path)
    (row,) = (row for row in backward["tensors"] if row["name"] == "r1")
    assert row["reference"] == coded
    assert row["error"]["sqnr_db"] > 30


def test_a_dump_of_the_original_serves_as_well(opscope):
    path = quantize(opscope, "QDQ")
    opscope("dump", "float.onnx", "-i", "x.npz", "-o", "dump")
    rows = report(opscope, "diff", path, "--against", "dump")["tensors"]
    assert {row["reference"]: row["name"] for row in rows}["r1"] == "r1_DequantizeLinear_Output"


@pytest.mark.parametrize("form", FORMS)
def test_diff_names_the_layer_with_a_wrong_scale(opscope, form):
    path = quantize(opscope, form)
    assert report(opscope, "diff", path, "--against", "float.onnx")["first_divergence"] is None
    change_weight(path, "w3_scale", lambda scale: scale * 2)
    found = report(opscope, "diff", path, "--against", "float.onnx", code=1)
    assert found["tensors"][found["first_divergence"]["row"]]["reference"] == "c3"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "change"),
    [("w3_scale", lambda scale: scale * 1.1), ("w3_zero_point", lambda zero: zero + 2)],
)
def test_diff_names_weights_that_no_rounding_gives(opscope, form, first, name, change):
    change_weight(quantize(opscope, form), name, change)
    ours, theirs = ("int8.onnx", "float.onnx")[:: 1 if first else -1]
    found = report(opscope, "diff", ours, "--against", theirs, code=1)["first_divergence"]
    assert found["node"].startswith("conv3")
    assert "the weights 'w3' are" in found["reason"]


def rounded_outlier(opscope, scale, back_scale, back_zero):
    """y = x + 0 through 8 bits, with one element of x far outside the range."""
    x = np.random.default_rng(0).standard_normal(4096).astype(np.float32)
    x[0] = 9
    np.savez(opscope.folder / "x.npz", x=x)
    values = {"s": scale, "back_s": back_scale, "none": 0}
    constants = {k: {"dtype": "float32", "shape": [], "data": v} for k, v in values.items()}
    for name, zero in {"z": 0, "back_z": back_zero}.items():
        constants[name] = {"dtype": "int8", "shape": [], "data": zero}
    add, last = ("Add", ["x", "none"], "a"), "a_DequantizeLinear_Output"
    rounding = [
        ("QuantizeLinear", ["a", "s", "z"], "q"),
        ("DequantizeLinear", ["q", "back_s", "back_z"], last),
    ]
    shapes = {"x": [4096]}
    opscope.graph([add, ("Neg", ["a"], "y")], shapes, "float.json", constants=constants)
    opscope.graph([add, *rounding, ("Neg", [last], "y")], shapes, "int8.json", constants=constants)
    return "diff", "int8.json", "--against", "float.json"


def test_a_layer_that_clips_an_outlier_is_merely_rounded(opscope):
    command = rounded_outlier(opscope, 0.03, 0.03, 0)
    assert "merely rounded" in report(opscope, *command)["tensors"][0]["note"]
    assert report(opscope, *command, "--rtol", 0.25, code=1)["first_divergence"]["node"] == "a"


@pytest.mark.parametrize(
    ("coding", "words"),
    [
        ((0.08, 0.1, 0), "1.25 times the original's"),
        ((0.008, 0.008, 0), "a clipped range"),
        ((0.08, 0.08, 3), "off by -0.24"),
    ],
)
def test_a_layer_whose_error_is_biased_is_broken(opscope, coding, words):
    found = report(opscope, *rounded_outlier(opscope, *coding), code=1)["first_divergence"]
    assert found["node"] == "a"
    assert words in found["reason"]


@pytest.mark.parametrize("form", [*FORMS, None])
def test_sensitivity_ranks_the_tensor_with_an_outlier_first(opscope, form):
    path = quantize(opscope, form or "QDQ", outlier=True)
    models = [path, "--against", "float.onnx"] if form else ["float.onnx"]
    rows = report(opscope, "diff", *models, "--sensitivity")["tensors"]
    assert (rows[0]["name"], rows[0]["kind"], rows[0]["node"]) == ("w2", "weight", "conv2")
    assert rows[0]["harm"]["sqnr_db"] + 15 < rows[1]["harm"]["sqnr_db"]
    assert {"x", "r1", "w1", "w4"} <= {row["name"] for row in rows}

    # The same figure from ONNX Runtime, with that one weight rounded.
    source, scale = opscope.folder / "float.onnx", rows[0]["scale"]
    (exact,) = onnxruntime.InferenceSession(source).run(None, {"x": X})
    change_weight(source, "w2", lambda w: np.round(w / scale) * scale)
    (harmed,) = onnxruntime.InferenceSession(source).run(None, {"x": X})
    sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((harmed - exact) ** 2))
    assert rows[0]["harm"]["sqnr_db"] == pytest.approx(sqnr, abs=0.01)


def test_sensitivity_needs_a_float_model(opscope):
    path = quantize(opscope, "QDQ")
    assert "give its original" in opscope.error("diff", path, "--sensitivity")


@pytest.mark.parametrize("value", [0, np.inf])
@pytest.mark.parametrize(
    ("form", "scale"), [("QDQ", "c2_scale"), ("QOperator", "c2_scale"), ("QDQ", "w2_scale")]
)
def test_check_names_a_scale_that_is_zero_or_infinite(opscope, form, scale, value):
    path = quantize(opscope, form)
    change_weight(path, scale, lambda old: np.full_like(old, value))
    assert report(opscope, "check", path, code=1)["first_bad_scale"]["tensor"] == scale
    assert f"'{scale}'" in opscope("check", path, code=1).stdout


def test_check_passes_over_the_nodes_that_it_is_told_to(opscope):
    graph = opscope.graph([("Sub", ["x", "x"], "zero"), ("Log", ["zero"], "log")])
    assert "'log'" in opscope("check", graph, code=1).stdout
    assert opscope.json("check", graph, "--ignore", "l*")["first_inf"] is None
    assert "nothing*" in opscope.error("check", graph, "--ignore", "nothing*")


@pytest.mark.parametrize(("gain", "verdict"), [(1e3, "ok"), (1e4, "inherited")])
def test_one_amplified_level_is_noise_until_it_rivals_the_signal(opscope, gain, verdict):
    x, w = np.full(10000, 100, np.float32), np.ones(10000, np.float32)
    x[0], w[0] = 0.51, gain
    nodes = [
        ("QuantizeLinear", ["x", "one"], "q"),
        ("DequantizeLinear", ["q", "one"], "d"),
        ("Mul", ["d", "w"], "y"),
    ]
    one = {"dtype": "float32", "shape": [], "data": 1}
    model = opscope.graph(nodes, {"x": [10000], "w": [10000]}, constants={"one": one})
    np.savez(opscope.folder / "x.npz", x=x, w=w)
    d = np.floor(x)
    np.savez(opscope.folder / "theirs.npz", q=d.astype(np.uint8), d=d, y=d * w)
    found = report(opscope, "diff", model, "--against", "theirs.npz", code=int(verdict != "ok"))
    assert [row["verdict"] for row in found["tensors"]] == ["ok", "ok", verdict]
