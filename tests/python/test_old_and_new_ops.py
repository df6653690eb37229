"""Ops and forms that only old opsets, the newest one or ONNX Runtime have."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from single_nodes import (
    assert_gives,
    assert_like_peer,
    f32,
    i64,
    model_of,
    noise,
    one_node,
    save,
)

X = noise(2, 3, 4, 5)
TERMS = list(noise(4, 3, 4, 5) + 2.5)
CHANNELS = list(noise(4, 3) + 2.5)
REGIONS = f32([0, 0, 0, 9, 7], [1, 1.2, 2.9, 4, 5], [1, 6, 6, 2, 2], [0, -3, 5, 30, 30])

PEER_RUNS = [
    one_node("Affine", [X], 7, alpha=2.0, beta=-1.0),
    one_node("Scale", [X], 7, scale=3.0),
    one_node("ScaledTanh", [X], 7, alpha=2.0, beta=0.5),
    one_node("ParametricSoftplus", [X], 7, alpha=2.0, beta=0.5),
    one_node("ImageScaler", [X], 7, scale=0.5, bias=[1.0, 2.0, 3.0]),
    one_node("Crop", [X], 7, border=[2, 1, 1, 0]),
    one_node("Crop", [X], 7, border=[2, 1, 0, 0], scale=[2, 3]),
    one_node("DynamicSlice", [X, i64(1, -3), i64(9, -1), i64(1, 3)], 9),
    one_node("ThresholdedRelu", [X], 7, alpha=0.5),
    one_node("MeanVarianceNormalization", [X], 7, across_channels=1),
    one_node("MeanVarianceNormalization", [X], 7, normalize_variance=0),
    one_node("BatchNormalization", [X, *TERMS], 7, spatial=0),
    one_node("BatchNormalization", [X, *CHANNELS], 9, 5),
    one_node("BatchNormalization", [noise(5), f32(2), f32(1), f32(3), f32(4)], 15),
    one_node("SimplifiedLayerNormalization", [X, noise(5)], 17, 2),
    one_node("MaxRoiPool", [X, REGIONS], 17, pooled_shape=[2, 3], spatial_scale=0.5),
    one_node(
        "MaxUnpool", [f32([[5, 7]]), i64([[1, 4]]), i64(1, 1, 5)], 11, kernel_shape=[2], strides=[2]
    ),
    one_node("MaxPool", [X], 17, kernel_shape=[5, 3], strides=[2, 2]),
    one_node("AveragePool", [X], 17, kernel_shape=[5, 6], strides=[2, 2]),
    one_node("ReduceSum", [X, i64(1, -3)], 17),
    one_node("Squeeze", [X[:1], i64(0, 0)], 17),
    one_node("Reshape", [X], 4, shape=[0, -1]),
    one_node("Reshape", [X[:0], i64(0, -1)], 17, allowzero=1),
    one_node("MaxPool", [X], 17, kernel_shape=[5, 3]),
    one_node("ReduceMax", [np.float32(3), i64(0)], 18),
    one_node("Compress", [X, np.array([True, False, True, True])], 17, axis=1),
    one_node("Slice", [X, i64(-1, 2), i64(2**63 - 1, 2**31 - 1), i64(1, 3), i64(-1, -2)], 17),
]


@pytest.mark.parametrize("case", PEER_RUNS, ids=lambda case: case[0].graph.node[0].op_type)
def test_as_in_onnx_runtime(case, opscope):
    assert_like_peer(opscope, *case)


def test_batch_norm_for_each_element_is_not_folded_into_filters(opscope):
    weights = {"w": noise(3, 3, 1, 1), **dict(zip("abcd", TERMS, strict=True))}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["t"]),
        helper.make_node("BatchNormalization", ["t", *"abcd"], ["y"], spatial=0),
    ]
    assert_like_peer(opscope, model_of(nodes, {"x": X}, 8, ["y"], weights), {"x": X})


def test_unpooling_undoes_a_pool_of_odd_sizes(opscope):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        helper.make_node("MaxPool", ["x"], ["p", "i"], **window),
        helper.make_node("Shape", ["x"], ["size"]),
        helper.make_node("MaxUnpool", ["p", "i", "size"], ["y"], **window),
    ]
    assert_like_peer(opscope, model_of(nodes, {"x": X}, 11), {"x": X})


ROW = CHANNELS[0]
BY_THE_SPEC = [
    (one_node("Relu", [X], 1, consumed_inputs=[0]), np.maximum(X, 0)),
    (one_node("Add", [X, ROW], 1, broadcast=1, axis=1), X + ROW[:, None, None]),
    (one_node("Mul", [X, X[0]], 6, broadcast=1), X * X[0]),
    (one_node("PRelu", [X, ROW], 6), np.where(X < 0, X * ROW[:, None, None], X)),
    (one_node("Gemm", [X[0, 0], X[0, 1].T, f32(1)], 6, broadcast=1), X[0, 0] @ X[0, 1].T + 1),
    (one_node("Dropout", [X], 6, is_test=1), X),
    (one_node("Cast", [X], 5, to="DOUBLE"), X.astype(np.float64)),
    (one_node("Cast", [i64(3)], 1, to="FLOAT"), f32(3)),
    (one_node("Cast", [f32(3)], 1, to="INT64"), i64(3)),
    (one_node("Concat", [X, X], 3), np.concatenate([X, X], 1)),
    (one_node("Pad", [f32(1)], 1, paddings=[1, 2], value=7.0), f32(7, 1, 7, 7)),
    (one_node("Tile", [X, np.float32(2), np.float32(1)], 5), np.tile(X, (1, 2, 1, 1))),
    (one_node("Upsample", [X], 6, height_scale=2.0, width_scale=3.0), X.repeat(2, 2).repeat(3, 3)),
    (one_node("Selu", [f32(-30)], 5), f32(-1.6732 * 1.0507)),
    (one_node("GlobalLpPool", [f32([[3, 4]])], 1, p=2.0), f32([[5]])),
    (one_node("MemcpyToHost", [X], 17), X),
    (one_node("MemcpyFromHost", [X], 17), X),
    (
        one_node("ScatterND", [ROW, i64([], []), X[0, 0, :2, :3]], 29, reduction="add"),
        ROW + X[0, 0, :2, :3].sum(0),
    ),
]


@pytest.mark.parametrize(("case", "expected"), BY_THE_SPEC)
def test_by_the_spec(case, expected, opscope):
    assert_gives(opscope, *case, [expected])


def test_an_extract_of_an_old_model_means_the_same(opscope):
    model, inputs = one_node("Add", [noise(3, 3), ROW], 6, broadcast=1, axis=0, name="add")
    opscope("extract", *save(opscope, model, inputs), "--node", "add", "-o", "part.onnx")
    part = onnx.load(opscope.folder / "part.onnx")
    assert_gives(opscope, part, inputs, [inputs["x0"] + ROW[:, None]])


OWN_OP = """
import numpy as np, opscope
earlier = opscope.Model.load("m.onnx")
opscope.register_op("Scale", lambda node, inputs: -inputs[0])
for model in (earlier, opscope.Model.load("m.onnx")):
    executor = opscope.GraphExecutor(model)
    executor.set_input("x0", np.ones(1, "float32"))
    executor.run()
    print(executor.get_output(0))
"""


def test_a_programs_own_op_comes_before_one_that_was_added_later(opscope):
    pytest.importorskip("opscope", reason="built without Python")
    save(opscope, *one_node("Scale", [f32(1)], 7, scale=3.0))
    printed = subprocess.check_output([sys.executable, "-c", OWN_OP], cwd=opscope.folder, text=True)
    assert printed.split() == ["[3.]", "[-1.]"]


def assert_like_reference(opscope, model, inputs, tolerance=1e-5):
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, inputs)
    assert_gives(opscope, model, inputs, expected, tolerance)


def test_block_formats_on_random_bytes(opscope):
    random = np.random.default_rng(0)
    inputs, nodes = {}, []
    for name, kind in GGUF_FORMATS.items():
        if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
            continue
        elements, size = GGUF_BLOCK_SIZES[kind]
        key = name.removeprefix("gguf:")
        inputs[key] = random.integers(0, 256, 60 * size, np.uint8)
        way = {"format": name, "shape": [30, 2 * elements]}
        nodes.append(helper.make_node("DequantizePacked", [key], [f"y_{key}"], **way))
    assert len(nodes) == 20
    assert_like_reference(opscope, model_of(nodes, inputs, 29), inputs, 0)


@pytest.mark.parametrize(("radix", "group", "word"), [(3, 5, 2), (5, 27, 12), (256, 7, 12)])
def test_packing_and_unpacking(radix, group, word, opscope):
    inputs = {"x": np.random.default_rng(0).integers(0, radix, (2, 61, 3), np.uint8)}
    way = {"axis": 1, "radix": radix, "group_size": group}
    nodes = [
        helper.make_node("Pack", ["x"], ["words"], output_type=word, **way),
        helper.make_node("Unpack", ["words", "count"], ["y"], **way),
    ]
    model = model_of(nodes, inputs, 29, weights={"count": np.array(61)})
    assert_like_reference(opscope, model, inputs)


@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_product(transposed, opscope):
    weights = noise(3, 5, 4) if transposed else noise(3, 4, 5)
    values = [noise(2, 4), weights, i64([2, 0, 2], [1, 1, 0]), noise(3, 5)]
    assert_like_reference(opscope, *one_node("GroupedMatMul", values, 29, transB=transposed))


BYTES = np.array([1, 9], np.uint8)
REFUSED = [
    (one_node("Relu", [X], 0), "expected 1 or newer"),
    (one_node("Crop", [X], 7, border=[3, 0, 3, 0]), "expected a crop within the image"),
    (one_node("ImageScaler", [X], 7, bias=[1.0]), "each of 3 channels, found 1"),
    (one_node("MaxRoiPool", [X, REGIONS + 2], 17, pooled_shape=[1, 1]), "index 2 is out of range"),
    (one_node("Pack", [BYTES], 29, bits=3), "code 9 is out of range"),
    (one_node("Pack", [BYTES], 29, radix=3, group_size=40), "within 63 bits, found 40"),
    (one_node("Unpack", [BYTES, np.int64(9)], 29, bits=3), "has shape [2]; expected [4]"),
    (one_node("DequantizePacked", [BYTES], 29, format="gguf:q4_0", shape=[32]), "expected [18]"),
    (one_node("DequantizePacked", [BYTES], 29, format="gguf:iq1_s", shape=[0]), "'gguf:iq1_s'"),
    (one_node("GroupedMatMul", [X[0, 0], noise(2, 5, 1), i64(*[[-1]] * 4)], 29), "group -1 is out"),
]


@pytest.mark.parametrize(("case", "message"), REFUSED)
def test_refusals(case, message, opscope):
    assert message in opscope.error("run", *save(opscope, *case))
