"""The 8-bit kernels and fusions, against arithmetic in NumPy."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_tools import Builder, Input, assert_gives, planned_kernels, run_command, session

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def levels(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("form", ["QDQ", "QGemm"])
def test_a_quantized_gemm_transposes_its_first_input(opscope, form):
    b, zero = Builder(), np.int8(0)
    x, w = Input(np.int8([[1, 2], [3, 4]])), np.eye(2, dtype=np.int8)
    if form == "QDQ":
        b.Gemm(b.DequantizeLinear(x, 1.0), b.DequantizeLinear(w, 1.0), transA=1)
    else:
        b.ms_QGemm(x, 1.0, zero, w, 1.0, zero, transA=1)
    assert_gives(opscope, b, [np.float32([[1, 3], [2, 4]])], 0)


@pytest.mark.parametrize(
    ("trans_a", "trans_b", "viewed", "sizes"),
    list(itertools.product([0, 1], [0, 1], [False, True], [(5, 37, 19), (1, 7, 7), (7, 1, 7)])),
)
def test_every_layout_of_a_gemm_runs_on_integers(opscope, trans_a, trans_b, viewed, sizes):
    m, k, n = sizes
    x, w, scales = levels(m, k), levels(k, n), np.linspace(0.5, 1, n, dtype=np.float32)
    b, stored = Builder(), x.T if trans_a else x
    a = b.Transpose(Input(stored.T.copy())) if viewed else Input(stored.copy())
    weights = b.DequantizeLinear(w.T if trans_b else w, scales, axis=1 - trans_b)
    b.Gemm(b.DequantizeLinear(a, 0.5, np.int8(-3)), weights, transA=trans_a, transB=trans_b)
    assert_gives(opscope, b, [np.float32((x + 3.0) / 2 @ (w * scales))])
    assert planned_kernels(opscope, b.model())[-1] == "highway.int8_gemm"


@pytest.mark.parametrize(
    ("attributes", "bias", "axis"),
    [
        ({"alpha": 0.5}, (6,), 1),
        ({"beta": 0.5}, (6,), 1),
        ({"beta": 0.0}, (6,), 1),
        ({}, (6, 1), 1),
        ({}, (6, 6), 1),
        ({}, (1,), 1),
        ({}, (1, 6), -1),
        ({}, (6,), 0),
        ({"transB": 1}, (6,), 1),
    ],
)
def test_a_square_gemm_keeps_its_attributes_bias_and_axis(opscope, attributes, bias, axis):
    b = Builder()
    scales = np.linspace(0.5, 1, 6, dtype=np.float32)
    w = b.DequantizeLinear(levels(6, 6).T, scales, levels(6), axis=axis)
    x = b.DequantizeLinear(Input(levels(6, 6)), 0.5)
    b.Gemm(x, w, levels(*bias) * np.float32(99), **attributes)
    assert_gives(opscope, b, session(b.model()).run(None, b.inputs))


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_a_float_sum_does_not_wrap_at_32_bits(opscope, op):
    depth, b = 40000, Builder()
    shapes = [(1, depth), (depth, 1)] if op == "MatMul" else [(1, depth, 1)] * 2
    x, w = (np.full(shape, 255, np.uint8) for shape in shapes)
    getattr(b, op)(b.DequantizeLinear(Input(x), 1.0), b.DequantizeLinear(w, 1.0))
    assert_gives(opscope, b, [np.full((1,) * x.ndim, depth * 255 * 255, np.float32)], 1e-3)


@pytest.mark.parametrize(("low", "high", "scale"), [(-9.0, 40.0, -1.0), (9.0, -4.0, -1.0)])
def test_a_fused_clip_under_a_negative_scale(opscope, low, high, scale):
    b, x = Builder(), levels(3, 8)
    y = b.MatMul(b.DequantizeLinear(Input(x), 1.0), b.DequantizeLinear(np.eye(8, dtype="i1"), 1.0))
    b.QuantizeLinear(b.Clip(y, low, high), scale, np.int8(0))
    assert_gives(opscope, b, [np.int8(np.minimum(np.maximum(x, low), high) / scale)])


@pytest.mark.parametrize(("opset", "expected"), [(23, [4, 10, 14]), (21, [5, 11, 13])])
def test_float16_is_divided_in_float16_from_opset_23(opscope, opset, expected):
    b = Builder(opset)
    b.QuantizeLinear(Input(np.float16([0.45, 1.05, 1.35])), np.float16(0.1))
    assert session(b.model()).run(None, b.inputs)[0].tolist() == expected
    assert_gives(opscope, b, [np.uint8(expected)])
    widening = ["highway.cast"] if opset < 23 else []
    assert planned_kernels(opscope, b.model()) == [*widening, "highway.quantize"]


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32])
@pytest.mark.parametrize("precision", [0, 1, TensorProto.FLOAT16, TensorProto.BFLOAT16])
@pytest.mark.parametrize("scales", [0.1, [0.1, 0.3, 0.07]])
def test_the_precision_of_the_division_decides_ties(opscope, dtype, precision, scales):
    b = Builder(23)
    x = np.linspace(-14, 14, 2100, dtype=np.float32).reshape(3, 700)
    narrow = b.Cast(Input(x), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    zeros = np.full(np.shape(scales), 3, np.int8)
    b.QuantizeLinear(narrow, np.array(scales, dtype), zeros, axis=0, precision=precision)
    assert_gives(opscope, b, ReferenceEvaluator(b.model()).run(None, b.inputs))


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_dequantizing_to_16_bits_rounds_once(opscope, dtype):
    b, x, scale = Builder(23), levels(300), np.array(0.0137, dtype)
    b.Cast(b.DequantizeLinear(Input(x), scale, np.int8(-77)), to=TensorProto.FLOAT)
    (found,) = run_command(opscope, b.model(), b.inputs)
    np.testing.assert_array_equal(found, ((x + 77.0) * float(scale)).astype(dtype).astype("f"))
