"""The ops of language models, and weights of 4 and 8 bits, against ONNX Runtime and NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from decoders import MS, Graph, packed
from onnx import TensorProto, numpy_helper
from onnx_text import input_options, theirs, write_model

WAYS = [["--kernels", "reference"], ["--threads", 1], ["--threads", 3], ["--max-isa", "scalar"]]


def write(opscope, g, feed, outputs=("y",), dtype=np.float32, opset=21):
    inputs = {name: (value.dtype, value.shape) for name, value in feed.items()}
    write_model(opscope, g.model(inputs, dict.fromkeys(outputs, (dtype, None)), opset))


def assert_gives(opscope, feed, expected, tolerance=2e-5, ways=WAYS):
    for way in ways:
        opscope("run", "m.onnx", *input_options(opscope, feed), *way, "-o", "out.npz")
        found = np.load(opscope.folder / "out.npz")
        for name, value in expected.items():
            atol = tolerance * np.abs(value).max(initial=0)
            np.testing.assert_allclose(
                found[name], value, rtol=0, atol=atol, err_msg=f"{name} {way}"
            )


def kernels(opscope):
    return [
        step["kernel"].split("/")[0]
        for step in opscope.json("inspect", "m.onnx", "--plan")["steps"]
    ]


def blocked_product(random, bits, block, k, n, zeros="none", scale_dtype=np.float32):
    """A MatMulNBits's weights, its attributes, and the matrix that they stand for."""
    blocks = -(-k // block)
    levels = random.integers(0, 1 << bits, (n, blocks, block))
    scales = (
        (random.uniform(0.5, 1, (n, blocks)) * random.choice([-1, 1], (n, blocks)))
        .astype(scale_dtype)
        .astype(np.float32)
    )
    points = random.integers(0, 1 << bits, (n, blocks))
    if zeros == "float":
        points = np.float32(points + 0.25)
    stored = {"none": "", "packed": packed(points.astype(np.int64), bits), "float": points}[zeros]
    centred = levels - (1 << (bits - 1) if zeros == "none" else points[..., None])
    matrix = (centred * np.float64(scales[..., None])).reshape(n, -1)[:, :k].T
    return (
        [packed(levels, bits), scales, stored],
        {"K": k, "N": n, "bits": bits, "block_size": block, "domain": MS},
        matrix,
    )


CASES = [
    (4, 32, 96, 150, "none", np.float32),
    (4, 16, 40, 33, "packed", np.float16),
    (4, 128, 300, 70, "float", ml_dtypes.bfloat16),
    (8, 32, 70, 139, "none", np.float16),
    (8, 64, 128, 17, "packed", np.float32),
    (2, 32, 96, 20, "none", np.float32),
    (2, 16, 80, 5, "packed", np.float32),
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("rows", [1, 3, 14])
def test_matmul_nbits(opscope, case, rows):
    random = np.random.default_rng(rows)
    weights, sizes, matrix = blocked_product(random, *case)
    feed, bias = (
        {"x": random.standard_normal((1, rows, sizes["K"]), np.float32)},
        random.standard_normal(sizes["N"], np.float32),
    )
    g = Graph()
    g.MatMulNBits("x", *weights, "", bias, outputs=["y"], **sizes)
    write(opscope, g, feed)
    expected = feed["x"] @ matrix + bias
    np.testing.assert_allclose(
        theirs(opscope, feed)["y"], expected, atol=2e-5 * np.abs(expected).max()
    )
    assert_gives(opscope, feed, {"y": expected})
    assert kernels(opscope) == ["highway.layers"]


def test_level_4_rounds_each_block_of_activations_to_8_bits(opscope):
    for (bits, block, k, n, *more), rows in itertools.product(CASES, (1, 7)):
        random = np.random.default_rng(k)
        weights, sizes, matrix = blocked_product(random, bits, block, k, n, *more)
        x = random.standard_normal((rows, k), np.float32)
        x[0] = np.where(random.random(k) < 0.9, 2, -2)  # The largest sums that 16 bits must hold.
        g = Graph()
        g.MatMulNBits("x", *weights, outputs=["y"], accuracy_level=4, **sizes)
        write(opscope, g, {"x": x})
        blocks = np.pad(x, [(0, 0), (0, -k % block)]).reshape(rows, -1, block)
        tops = np.abs(blocks).max(-1, keepdims=True)
        rounded = (np.round(blocks * (np.float32(127) / tops)) * (tops / 127)).reshape(rows, -1)[
            :, :k
        ]
        rounds = opscope.json("inspect", "m.onnx", "--plan")["steps"][0].get("precision") == "int8"
        assert_gives(opscope, {"x": x}, {"y": (rounded if rounds else x) @ matrix}, ways=WAYS[1:3])
        assert_gives(opscope, {"x": x}, {"y": x @ matrix}, ways=WAYS[:1])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_level_4_hides_no_nan_or_inf(opscope, bad):
    weights, sizes, _ = blocked_product(np.random.default_rng(0), 4, 32, 64, 16)
    x = np.ones((5, 64), np.float32)
    x[[1, 4], 40] = bad
    g = Graph()
    g.MatMulNBits("x", *weights, outputs=["y"], accuracy_level=4, **sizes)
    write(opscope, g, {"x": x})
    opscope("run", "m.onnx", *input_options(opscope, {"x": x}), "-o", "out.npz")
    assert np.isfinite(np.load(opscope.folder / "out.npz")["y"]).mean(1).tolist() == [1, 0, 1, 1, 0]


def test_g_idx_names_each_depths_block(opscope):
    random = np.random.default_rng(0)
    weights, sizes, _ = blocked_product(random, 4, 16, 64, 9)
    feed = {"x": random.standard_normal((2, 64), np.float32)}
    g = Graph()
    g.MatMulNBits("x", *weights, np.int32(random.permutation(64) // 16), outputs=["y"], **sizes)
    write(opscope, g, feed)
    assert_gives(opscope, feed, theirs(opscope, feed))


@pytest.mark.parametrize("rows", [1, 6, 300])
@pytest.mark.parametrize("blocked", [False, True])
def test_layers_on_one_input_are_one_step(opscope, rows, blocked):
    random, g = np.random.default_rng(0), Graph()

    def layer(x, k, n):
        weights, sizes, matrix = blocked_product(random, 4, 32, k, n)
        y = (
            g.MatMulNBits(x, weights[0], weights[1] / 32, **sizes)
            if blocked
            else g.MatMul(x, np.float32(matrix / 32))
        )
        return g.Add(y, random.standard_normal(n, np.float32))

    q, k, v = (g.Neg(g.Abs(layer("x", 72, n))) for n in (72, 20, 9))
    gated = g.Mul(layer(q, 72, 600), g.Gelu(layer(q, 72, 600)))
    g.Add(layer(gated, 600, 72), "x", outputs=["y"])
    feed = {"x": random.standard_normal((rows, 72), np.float32)}
    write(opscope, g, feed, ["y", k, v])
    assert_gives(opscope, feed, theirs(opscope, feed), 1e-4)
    steps = opscope.json("inspect", "m.onnx", "--plan")["steps"]
    counts = [
        sum(op.startswith("MatMul") for op in step["ops"])
        for step in steps
        if step["op"].startswith("MatMul")
    ]
    assert counts == ([3, 2, 1] if blocked or rows < 9 else [1, 1, 1, 2, 1])
    opscope("diff", "m.onnx")


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [(np.uint8, 2), (np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)],
)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(opscope, dtype, bits, has_zeros):
    random, g = np.random.default_rng(0), Graph()

    def levels(shape):
        values = random.integers(0, 1 << bits, shape) - (8 if dtype is ml_dtypes.int4 else 0)
        return packed(values, bits) if dtype is np.uint8 else values.astype(dtype)

    scales = random.standard_normal((7, 3), np.float32)
    g.GatherBlockQuantized(
        levels((7, 48)),
        "i",
        scales,
        levels((7, 3)) if has_zeros else "",
        outputs=["y"],
        domain=MS,
        bits=bits,
        block_size=16,
    )
    feed = {"i": np.array([[6, 0, -2], [3, 7, -9]])}
    write(opscope, g, feed)
    assert_gives(opscope, feed, theirs(opscope, feed))


def test_gather_block_quantized_along_other_axes(opscope):
    random, g = np.random.default_rng(0), Graph()
    data = random.integers(-8, 8, (20, 5, 3)).astype(ml_dtypes.int4)
    g.GatherBlockQuantized(
        data,
        "i",
        random.standard_normal((2, 5, 3), np.float32),
        outputs=["y"],
        domain=MS,
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    )
    feed = {"i": np.int32([4, 1])}
    write(opscope, g, feed)
    assert_gives(opscope, feed, theirs(opscope, feed))


ATTENTIONS = [
    {},
    {"packed": True, "do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1, "pairs": 8, "size": 32},
    {"do_rotary": 1, "positions": True},
    {"local_window_size": 4},
    {"softcap": 1.5, "scale": 0.4},
    {"sinks": True},
    {"smooth_softmax": 1},
    {"bias": True, "kv_num_heads": 6},
    {"causal": 0, "kv_num_heads": 1},
]


@pytest.mark.parametrize("case", ATTENTIONS, ids=str)
@pytest.mark.parametrize(
    ("batch", "tokens", "past"), [(2, 31, 0), (2, 1, 90), (1, 2, 50), (1, 29, 40)]
)
def test_group_query_attention(opscope, case, batch, tokens, past):
    random, g = np.random.default_rng(0), Graph()
    attributes = {"num_heads": 6, "kv_num_heads": 2} | case
    size, groups, total = attributes.pop("size", 16), attributes["kv_num_heads"], past + tokens
    pairs = attributes.pop("pairs", size // 2)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    widths = [6 + 2 * groups] if attributes.pop("packed", False) else [6, groups, groups]
    feed = {
        name: normal(batch, tokens, width * size)
        for name, width in zip("qkv", widths, strict=False)
    }
    inputs = [*feed, "", ""][:3] + ["pk", "pv", "lengths", np.int32(total)]
    feed |= {name: normal(batch, groups, past, size) for name in ("pk", "pv")}
    feed["lengths"] = np.int32([total - 1, total - (9 if tokens == 1 else 1)][:batch])
    inputs += [normal(120, pairs), normal(120, pairs)] if case.get("do_rotary") else ["", ""]
    inputs.append(
        np.tile(np.arange(tokens) + (past and 3), (batch, 1))
        if attributes.pop("positions", False)
        else ""
    )
    inputs.append(normal(1, 6, tokens, total) if attributes.pop("bias", False) else "")
    inputs.append(normal(6) if attributes.pop("sinks", False) else "")
    g.GroupQueryAttention(*inputs, outputs=["y", "keys", "values"], domain=MS, **attributes)
    write(opscope, g, feed, ["y", "keys", "values"])
    expected = theirs(opscope, feed)
    for name in ("keys", "values"):  # What lies beyond a row's length is left open.
        expected[name][-1, :, feed["lengths"][-1] + 1 :] = 0
    assert_gives(opscope, feed, expected)
    assert kernels(opscope) == ["highway.attention"]


@pytest.mark.parametrize("shape", [(2, 5, 48), (2, 3, 5, 16)])
@pytest.mark.parametrize(
    "attributes", [{}, {"interleaved": 1}, {"rotary_embedding_dim": 8, "num_heads": 3}], ids=str
)
@pytest.mark.parametrize("positions", [[7], [[0, 1, 2, 3, 4], [9, 9, 2, 5, 19]]], ids=str)
def test_rotary_embedding(opscope, shape, attributes, positions):
    random, g = np.random.default_rng(0), Graph()
    tables = random.standard_normal(
        (2, 20, attributes.get("rotary_embedding_dim", 16) // 2), np.float32
    )
    g.RotaryEmbedding("x", "p", *tables, outputs=["y"], domain=MS, **attributes)
    feed = {"x": random.standard_normal(shape, np.float32), "p": np.array(positions)}
    write(opscope, g, feed)
    assert_gives(opscope, feed, theirs(opscope, feed), ways=WAYS[:2])


@pytest.mark.parametrize(
    ("attributes", "more", "words"),
    [
        ({"qk_output": 1}, [], "'qk_output'"),
        ({"k_quant_type": "PER_TENSOR"}, [], "'k_quant_type'"),
        ({"qk_norm_epsilon": 1e-5}, [], "'qk_norm_epsilon'"),
        ({}, [""] * 7 + [np.ones(8, np.float32)], "'q_norm_weight'"),
        (
            {"do_rotary": 1},
            [np.ones((2, 4), np.float32)] * 2,
            "a position within the model's 2, found 2",
        ),
        ({"lengths": 5}, [], "seqlens_k from 0 to 2"),
    ],
)
def test_attention_refuses_by_name(opscope, attributes, more, words):
    g = Graph()
    lengths = np.int32([attributes.get("lengths", 2)])
    attributes = {"num_heads": 1, "kv_num_heads": 1} | {
        key: value for key, value in attributes.items() if key != "lengths"
    }
    g.GroupQueryAttention(
        "x",
        "",
        "",
        "",
        "",
        lengths,
        np.int32(3),
        *more,
        outputs=["y", "k", "v"],
        domain=MS,
        **attributes,
    )
    write(opscope, g, {"x": np.ones((1, 3, 24), np.float32)})
    for way in WAYS[:2]:
        assert words in opscope.error("run", "m.onnx", *way)


def test_a_blocked_int4_column(opscope):
    g = Graph()
    column = np.array([[1], [-2], [7], [-8]], ml_dtypes.int4)
    g.MatMul(
        "x",
        g.DequantizeLinear(column, np.float32([[0.5], [2]]), axis=0, block_size=2),
        outputs=["y"],
    )
    feed = {"x": np.float32([[1, 2, 3, 4]])}
    write(opscope, g, feed)
    assert_gives(opscope, feed, {"y": np.float32([[-23.5]])}, 0)


@pytest.mark.parametrize(
    "dtype",
    [
        ml_dtypes.int4,
        ml_dtypes.uint4,
        np.int8,
        np.uint8,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
    ],
)
@pytest.mark.parametrize(("block", "has_zeros"), [(32, False), (16, True), (0, True)])
def test_dequantized_weights_stay_in_their_blocks(opscope, dtype, block, has_zeros):
    random, g = np.random.default_rng(0), Graph()
    is_float = "float" in np.dtype(dtype).name
    info = ml_dtypes.iinfo(np.int8 if is_float else dtype)

    def levels(shape):
        return random.integers(info.min, info.max + 1, shape).astype(dtype)

    terms = (-(-72 // block), 21) if block else (21,)
    weights, scales = levels((72, 21)), random.uniform(0.5, 1, terms).astype(np.float32)
    zeros = levels(terms) if has_zeros and not is_float else np.zeros(terms, dtype)
    floats = g.DequantizeLinear(
        weights, scales, zeros if has_zeros else "", axis=0 if block else 1, block_size=block
    )
    g.MatMul("x", floats, outputs=["y"])
    scales, zeros = (
        np.repeat(np.float64(each), block, 0)[:72] if block else np.float64(each)
        for each in (scales, zeros)
    )
    for rows in (1, 9):
        feed = {"x": random.standard_normal((rows, 72), np.float32)}
        write(opscope, g, feed)
        assert_gives(
            opscope,
            feed,
            {"y": feed["x"] @ ((np.float64(weights) - zeros) * scales)},
            ways=[*WAYS[:2], ["--no-fuse"]],
        )
    stays = not is_float and (block > 0 or info.bits == 4)
    assert kernels(opscope) == ["highway.layers" if stays else "highway.gemm"]
    opscope("diff", "m.onnx")


SMALL = [
    ml_dtypes.int4,
    ml_dtypes.uint4,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]


@pytest.mark.parametrize("dtype", SMALL)
def test_small_dtypes_are_quantized_dumped_and_converted(opscope, dtype):
    g = Graph()
    zero = numpy_helper.from_array(np.zeros((), dtype))
    levels = g.QuantizeLinear("x", np.float32(0.5), zero, outputs=["levels"])
    g.DequantizeLinear(levels, np.float32(0.5), outputs=["y"])
    x = np.float32(np.concatenate([np.linspace(-6, 9, 121), np.geomspace(1e-6, 1e6, 300)]))
    write(opscope, g, {"x": x})
    is_float = zero.data_type not in (TensorProto.INT4, TensorProto.UINT4)
    info = ml_dtypes.finfo(dtype) if is_float else ml_dtypes.iinfo(dtype)
    expected = np.float32(
        np.clip(2 * x if is_float else np.round(2 * x), float(info.min), float(info.max)).astype(
            dtype
        )
    )
    assert_gives(opscope, {"x": x}, {"y": expected / 2}, 0, WAYS[:2])
    opscope("convert", "m.onnx", "-o", "m.json")
    opscope("convert", "m.json", "-o", "back.onnx")
    np.testing.assert_array_equal(theirs(opscope, {"x": x}, "back.onnx")["y"], expected / 2)
    entry = opscope.json("dump", "m.json", "-i", "in.npz", "-o", "d")["tensors"][0]
    assert entry["dtype"] == np.dtype(dtype).name.replace("_", "")
    np.testing.assert_array_equal(np.load(opscope.folder / "d" / entry["file"]), expected)
    opscope("diff", "m.onnx", "-i", "in.npz", "--against", "d")
