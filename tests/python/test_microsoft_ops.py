"""The attributes and the optional inputs and outputs of com.microsoft's ops."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_tools import LEVELS, Builder, Input, assert_gives, planned_kernels, run_command, session

RANDOM = np.random.default_rng(0)


def w(*shape):
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def x(*shape):
    return Input(w(*shape))


def ints(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape, dtype, endpoint=True)


def u8(*shape):
    return ints(0, 255, *shape, dtype=np.uint8)


def given(*values):
    return Input(np.int32(values))


def case(op, *operands, **attributes):
    return pytest.param(op, operands, attributes, id=op)


def built(op, operands, attributes):
    b = Builder()
    getattr(b, f"ms_{op}")(*operands, **attributes)
    return b


def lstm(directions, by_column, *more, **attributes):
    """Its weights have 7 bits, so that ONNX Runtime's sums of products do not saturate."""
    terms = (directions, 20) if by_column else (directions,)
    scales = [np.abs(w(*terms)) / 50 + np.float32(0.002) for _ in "WR"]
    zeros = np.zeros(terms, np.int8) if by_column else ints(-9, 9, *terms, dtype=np.int8)
    weights = [ints(-63, 63, directions, depth, 20, dtype=np.int8) for depth in (7, 5)]
    optional = [*more, *[None] * (5 - len(more))]
    operands = [x(4, 3, 7), *weights, *optional, scales[0], zeros, scales[1], zeros]
    return case("DynamicQuantizeLSTM", *operands, hidden_size=5, outputs=3, **attributes)


def embedding(dtype, segments):
    tables = [u8(*shape).view(dtype) for shape in [(10, 8), (6, 8), (2, 8), (8,), (8,)]]
    terms = [tables, [0.01, 0.02, 0.03, 0.004, 0.005], [u8().view(dtype) for _ in range(5)]]
    if not segments:
        terms = [[*each[:2], None, *each[3:]] for each in terms]
    ids = [Input(ints(0, 9, 2, 4)), Input(ints(0, 1, 2, 4)) if segments else None]
    mask = given([1, 1, 1, 0], [1, 0, 0, 0]) if segments else None
    return case("QEmbedLayerNormalization", *ids, *terms[0], mask, *terms[1], *terms[2], outputs=2)


ACTIVATIONS = [
    {"activation": "Relu"},
    {"activation": "Tanh"},
    {"activation": "Sigmoid"},
    {"activation": "LeakyRelu", "activation_params": [0.3]},
    {"activation": "Clip", "activation_params": [-0.2, 0.7]},
    {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
]
MASKS = [
    given(3, 5),
    given(4, 5, 1, 2),
    given(3, 5, 0, 5, 10, 0, 5, 10),
    given([1], [1]),
    given([1, 0, 1, 1, 0], [0, 1, 1, 1, 1]),
    Input(ints(0, 1, 2, 5, 5) | np.int32([1, 0, 0, 0, 0])),
]
BOXES = Input(np.float32([[0, 0, 1, 1], [0.1, 0.7, 0.8, 0.2], [-0.3, 0.1, 0.6, 1.4]]))
ZERO = np.uint8(120)

CASES = [
    *(case("FusedConv", x(1, 3, 6, 6), w(4, 3, 3, 3), w(4), **each) for each in ACTIVATIONS),
    case("FusedConv", x(2, 4, 7), w(6, 2, 3), None, x(2, 6, 4), group=2, strides=[2], pads=[1, 1]),
    case("FusedConv", x(1, 4, 5, 5), w(4, 1, 1, 1), w(4), x(1, 4, 5, 5), group=4, **ACTIVATIONS[0]),
    case("FusedConv", x(1, 2, 4, 4, 4), x(3, 2, 2, 2, 2), auto_pad="SAME_LOWER", **ACTIVATIONS[3]),
    case("FusedGemm", x(4, 3), w(4, 5), w(3, 1), transA=1, beta=0.5, activation="Relu"),
    case("FusedGemm", x(3, 4), w(5, 4), w(5), transB=1, alpha=2.0, activation="Softplus"),
    case("FusedGemm", x(3, 4), w(4, 5), activation="LeakyRelu", activation_alpha=0.3),
    case(
        "FusedGemm", x(3, 4), w(4, 5), activation="Selu", activation_alpha=2.0, activation_gamma=3.0
    ),
    case(
        "FusedGemm",
        x(3, 4),
        x(4, 5),
        activation="HardSigmoid",
        activation_alpha=0.3,
        activation_beta=0.4,
    ),
    *(
        case(
            "FusedMatMul",
            x(3, 3, 3, 3),
            x(3, 3, 3, 3),
            transA=a,
            transB=1 - a,
            transBatchA=c,
            transBatchB=d,
        )
        for a, c, d in itertools.product([0, 1], repeat=3)
    ),
    case("FusedMatMul", x(4), x(2, 5, 4), transA=1, transB=1, alpha=0.5),
    case("TransposeMatMul", x(2, 4, 3), x(4, 5), transA=1, alpha=0.5),
    case("QuickGelu", x(9), alpha=1.0),
    case("FastGelu", x(2, 9)),
    case("SkipLayerNormalization", x(2, 3, 8), x(2, 3, 8), w(8), w(8), w(8), outputs=4),
    case("SkipLayerNormalization", x(2, 3, 8), x(3, 8), w(8), epsilon=0.1, outputs=2),
    case("SkipLayerNormalization", x(3, 8), x(3, 8), w(8), None, w(8), outputs=3),
    case(
        "SkipSimplifiedLayerNormalization",
        x(2, 3, 8),
        x(1, 3, 8),
        w(8),
        w(8),
        epsilon=0.1,
        outputs=4,
    ),
    case(
        "EmbedLayerNormalization",
        given([1, 5], [2, 0]),
        None,
        w(6, 8),
        w(4, 8),
        None,
        w(8),
        w(8),
        None,
        given([3, 1]),
        epsilon=0.1,
        outputs=3,
    ),
    embedding(np.uint8, segments=True),
    embedding(np.int8, segments=False),
    *(case("Attention", x(2, 5, 6), w(6, 24), w(24), mask, num_heads=2) for mask in MASKS),
    *(
        case(
            "MultiHeadAttention",
            x(2, 5, 8),
            x(2, 5, 8),
            x(2, 5, 4),
            w(20),
            mask,
            num_heads=2,
            unidirectional=1,
            mask_filter_value=-2.0,
        )
        for mask in [MASKS[0], MASKS[2], *MASKS[4:]]
    ),
    case(
        "Attention",
        x(2, 5, 6),
        w(6, 20),
        w(20),
        None,
        None,
        x(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
        scale=0.9,
    ),
    case(
        "Attention",
        x(2, 2, 8),
        w(8, 24),
        w(24),
        MASKS[4],
        x(2, 2, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        "MultiHeadAttention",
        x(2, 3, 8),
        x(2, 2, 5, 4),
        x(2, 2, 5, 4),
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "MultiHeadAttention",
        x(1, 2, 8),
        x(1, 2, 8),
        x(1, 2, 8),
        None,
        None,
        x(1, 1, 2, 5),
        x(1, 2, 3, 4),
        x(1, 2, 3, 4),
        None,
        None,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case(
        "QAttention",
        Input(u8(1, 2, 8)),
        u8(8, 24),
        w(24),
        0.01,
        np.abs(w(24)) / 99,
        None,
        ZERO,
        u8(24),
        x(2, 1, 2, 3, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        "MatMulIntegerToFloat",
        Input(u8(2, 3, 9)),
        u8(2, 9, 5),
        0.02,
        np.abs(w(2, 1, 5)),
        ZERO,
        u8(2, 1, 5),
    ),
    case("DynamicQuantizeMatMul", x(2, 3, 9), u8(9, 5), np.abs(w(5)), u8(5)),
    case(
        "QGemm",
        Input(u8(9, 3)),
        0.02,
        ZERO,
        u8(9, 5),
        np.abs(w(5)),
        u8(5),
        ints(-999, 999, 3, 5),
        transA=1,
        alpha=0.5,
    ),
    case(
        "QLinearConv",
        Input(u8(1, 6, 5, 3)),
        0.02,
        ZERO,
        u8(4, 3, 3, 2),
        0.01,
        ZERO,
        0.07,
        ZERO,
        ints(-999, 999, 4),
        channels_last=1,
    ),
    case(
        "QLinearAveragePool",
        Input(u8(1, 5, 7, 3)),
        0.03,
        ZERO,
        0.0171,
        ZERO,
        kernel_shape=[3, 2],
        pads=[1, 0, 1, 1],
        channels_last=1,
    ),
    case("QLinearGlobalAveragePool", Input(u8(2, 5, 3)), 0.03, ZERO, 0.0171, ZERO, channels_last=1),
    case("NhwcMaxPool", Input(u8(1, 6, 7, 3)), kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    case(
        "QLinearAveragePool",
        Input(u8(1, 2, 6, 8)),
        0.03,
        ZERO,
        0.0171,
        ZERO,
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[0, 1, 0, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    lstm(1, False),
    lstm(1, True, w(1, 40), direction="reverse"),
    lstm(2, True, w(2, 40), given(2, 3, 0), x(2, 3, 5), x(2, 3, 5), direction="bidirectional"),
    lstm(1, False, w(1, 40), None, None, None, w(1, 15), input_forget=1),
    case("GridSample", x(1, 2, 4, 5), x(1, 3, 3, 2), mode="bicubic", padding_mode="border"),
    case("Inverse", Input(w(2, 4, 4) + 2 * np.eye(4, dtype=np.float32)[::-1])),
    case("CDist", x(3, 6), x(4, 6), metric="euclidean"),
    case(
        "CropAndResize",
        x(2, 2, 6, 7),
        BOXES,
        given(1, 0, 1),
        np.int32([3, 4]),
        extrapolation_value=9.0,
    ),
    case("CropAndResize", x(2, 2, 6, 7), BOXES, given(1, 0, 1), given(1, 5), mode="nearest"),
    case(
        "ConvTransposeWithDynamicPads",
        x(1, 2, 3, 3),
        w(2, 3, 3, 3),
        Input([1, 0, 0, 1]),
        w(3),
        strides=[2, 2],
    ),
    case("Pad", x(2, 3), [[1, 0, 0, 2]], np.float32([3])),
    case("Range", Input(np.float32([1])), np.float32([4])),
    case("UnfoldTensor", x(2, 9, 3), dim=1, size=4, step=2),
    case("Unique", Input(np.float32([2, 1, 1, 3, 2])), outputs=3),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES)
def test_matches_onnx_runtime(opscope, op, operands, attributes):
    b = built(op, operands, attributes)
    assert_gives(opscope, b, session(b.model()).run(None, b.inputs))


def test_multi_head_attention_gives_its_scores(opscope):
    operands = [x(2, 5, 8), x(2, 5, 8), x(2, 5, 8), None, None, x(2, 2, 5, 5)]
    b = built("MultiHeadAttention", operands, {"num_heads": 2, "outputs": 4})
    model = b.model()
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_gives(opscope, b, session(model).run(None, b.inputs))


def test_fused_ops_and_the_quantized_lstm_have_fast_kernels(opscope):
    kernels = {"FusedConv": "conv", "FusedGemm": "gemm", "DynamicQuantizeLSTM": "recurrent"}
    for op, kernel in kernels.items():
        b = built(*next(each for each in CASES if each.id == op).values)
        assert planned_kernels(opscope, b.model()) == [f"highway.{kernel}"]


# ONNX Runtime has the following only for GPUs, so its CPU runs what they stand for.

FIRST, LAST = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}
IMAGE, FILTERS, VECTOR, ROWS, MATRIX = x(2, 4, 5, 6), w(6, 6, 1, 1), w(6), x(2, 3, 6), w(6, 6)
SKIP, WINDOWS, PACKED = w(2, 1, 1, 6), w(6, 3, 2, 6), w(2, 5, 2, 3, 4)
PROJECTION, BIAS, LONG_MASK = w(6, 18), w(18), ints(0, 1, 2, 1, 7, 7)


def group_norm(b, image):
    y = b.GroupNormalization(b.Transpose(image, **FIRST), VECTOR, -VECTOR, num_groups=2)
    return b.Transpose(b.Mul(y, b.Sigmoid(y)), **LAST)


def split_gelu(b):
    left, right = b.Split(b.Add(ROWS, VECTOR), axis=-1, num_outputs=2, outputs=2)
    b.Mul(left, b.Gelu(right))


def unpacked_attention(b):
    b.ms_MultiHeadAttention(*(PACKED[:, :, :, i].reshape(2, 5, 8) for i in range(3)), num_heads=2)


def plain_conv(b, filters, *bias):
    return b.Transpose(b.Conv(b.Transpose(IMAGE, **FIRST), filters, *bias), **LAST)


EQUIVALENTS = [
    (lambda b: b.ms_BiasAdd(ROWS, VECTOR, ROWS), lambda b: b.Sum(ROWS, VECTOR, ROWS)),
    (lambda b: b.ms_BiasSplitGelu(ROWS, VECTOR), split_gelu),
    (
        lambda b: b.ms_GemmFastGelu(ROWS, MATRIX, VECTOR),
        lambda b: b.ms_FastGelu(b.MatMul(ROWS, MATRIX), VECTOR),
    ),
    (
        lambda b: b.ms_GroupNorm(IMAGE, VECTOR, -VECTOR, groups=2, activation=1),
        lambda b: group_norm(b, IMAGE),
    ),
    (
        lambda b: b.ms_SkipGroupNorm(IMAGE, VECTOR, -VECTOR, SKIP, VECTOR, groups=2, activation=1),
        lambda b: group_norm(b, b.Sum(IMAGE, SKIP, VECTOR)),
    ),
    (
        lambda b: b.ms_NhwcConv(IMAGE, WINDOWS, VECTOR),
        lambda b: plain_conv(b, WINDOWS.transpose(0, 3, 1, 2), VECTOR),
    ),
    (
        lambda b: b.ms_NhwcFusedConv(IMAGE, FILTERS, None, IMAGE, activation="Relu"),
        lambda b: b.Relu(b.Add(plain_conv(b, FILTERS), IMAGE)),
    ),
    (lambda b: b.ms_MultiHeadAttention(Input(PACKED), num_heads=2), unpacked_attention),
    (
        lambda b: b.ms_MultiHeadAttention(
            PACKED[:, :, :, 0].reshape(2, 5, 8), Input(PACKED[:, :, :, 1:].copy()), num_heads=2
        ),
        unpacked_attention,
    ),
    (
        lambda b: b.ms_Attention(
            ROWS, PROJECTION, BIAS, LONG_MASK | np.eye(7, dtype="i"), num_heads=2
        ),
        lambda b: b.ms_Attention(
            ROWS, PROJECTION, BIAS, (LONG_MASK | np.eye(7, dtype="i"))[:, 0, :3, :3], num_heads=2
        ),
    ),
]


@pytest.mark.parametrize(("fused", "plain"), EQUIVALENTS)
def test_matches_what_it_stands_for(opscope, fused, plain):
    ours, theirs = Builder(), Builder()
    fused(ours)
    plain(theirs)
    assert_gives(opscope, ours, session(theirs.model()).run(None, theirs.inputs))


@pytest.mark.parametrize(
    ("both_ways", "before", "after"),
    [
        (0, [0, 1, 2, 3, 4, 4, 5, 5, 5, 6], [0] * 10),
        (1, [0, 1, 2, 2, 2, 2, 2, 3, 3, 3], [0, 5, 6, 6, 6, 6, 6, 7, 7, 7]),
    ],
)
def test_relative_position_bias_looks_up_t5s_buckets(opscope, both_ways, before, after):
    # Of 8 buckets, the last three start at 5.98, 8.94 and 13.4. Of 4, the last starts at 6.32.
    b, table = Builder(), w(2, 8)
    b.ms_RelativePositionBias(
        table.reshape(8, 2), 10, 10, max_distance=20, is_bidirectional=both_ways
    )
    buckets = [[after[k - q] if k > q else before[q - k] for k in range(10)] for q in range(10)]
    assert_gives(opscope, b, [table[None][:, :, buckets]], 0)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "named"),
    [
        ("FusedConv", [x(1, 1, 2), w(1, 1, 1)], {"activation": "Softmax"}, "'Softmax'"),
        (
            "FusedConv",
            [x(1, 1, 2), w(1, 1, 1)],
            {"activation": "Clip", "activation_params": [0.0]},
            "2 values",
        ),
        ("Attention", [ROWS, PROJECTION], {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("Attention", [ROWS, PROJECTION, None, given(1, 2, 3)], {"num_heads": 2}, "a mask of 2, 4"),
        (
            "MultiHeadAttention",
            [*[ROWS] * 3, *[None] * 5, given(1)],
            {"num_heads": 2},
            "past_sequence_length",
        ),
        ("CDist", [MATRIX, x(2, 6)], {"metric": "cosine"}, "cosine"),
    ],
)
def test_what_is_not_run_is_named(opscope, op, operands, attributes, named):
    onnx.save(built(op, operands, attributes).model(), opscope.folder / "model.onnx")
    assert named in opscope.error("run", "model.onnx")


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_sequence_of_length_0_ends_with_a_state_of_0(opscope, op, gates):
    b, weights = Builder(), [w(1, gates * 3, depth) for depth in (4, 3)]
    getattr(b, op)(x(2, 2, 4), *weights, None, given(2, 0), x(1, 2, 3), hidden_size=3, outputs=2)
    assert_gives(opscope, b, session(b.model()).run(None, b.inputs))


def test_blocked_channels_from_the_highest_level_of_optimization(opscope):
    b = Builder()
    stem = b.Relu(b.Conv(x(1, 3, 9, 8), w(32, 3, 3, 3), w(32), pads=[1] * 4))
    y = b.Add(b.Conv(b.Conv(stem, w(32, 1, 1, 1), group=32), w(32, 16, 1, 1), group=2), stem)
    y = b.Mul(y, b.Sigmoid(b.Mul(b.GlobalAveragePool(y), 0.1)))
    y = b.AveragePool(b.MaxPool(y, kernel_shape=[2, 2]), kernel_shape=[3, 2], pads=[1, 0, 1, 1])
    y = b.Resize(b.Conv(y, w(20, 32, 1, 1)), None, np.float32([1, 1, 2, 3]), mode="linear")
    b.Concat(b.GlobalMaxPool(y), b.GlobalAveragePool(y), axis=1)
    saved = opscope.folder / "saved.onnx"
    session(b.model(), LEVELS.ORT_ENABLE_ALL, saved)
    (expected,) = session(b.model()).run(None, b.inputs)
    (found,) = run_command(opscope, onnx.load(saved), b.inputs)
    np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())
