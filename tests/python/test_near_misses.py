"""A fusion that passes over a near match says why, and says nothing where there is none."""

import numpy as np
import onnx
import pytest
from single_nodes import assert_like_peer, model_of, noise, save

INPUTS = {
    "x": noise(1, 4, 6, 6),
    "other": noise(1, 4, 6, 6),
    "shift": noise(4, 1, 1),
    "bound": np.array(1, np.float32),
    "rows": noise(3, 6),
    "q": noise(2, 5, 8),
    "k": noise(2, 8, 7),
    "v": noise(2, 7, 3),
    "mask": noise(5, 7),
    "masks": noise(3, 2, 5, 7),
    "keep": noise(5, 7) > -1,
    "large": noise(1, 4, 192, 192),
    "bytes": np.arange(18, dtype=np.int8).reshape(3, 6),
    "words": np.arange(18, dtype=np.int16).reshape(3, 6),
    "wide": noise(3, 6).astype(np.float64),
}
WEIGHTS = {
    "w": noise(4, 4, 1, 1),
    "depthwise": noise(4, 1, 3, 3),
    "channels": noise(4) + 3,
    "row": noise(6),
    "square": noise(6, 6),
    "wide_square": noise(6, 6).astype(np.float64) / 16,
    "byte_square": np.arange(36, dtype=np.int8).reshape(6, 6),
    "blocks": noise(2, 6),
    "last": np.array([-1]),
    "first": np.array([0]),
    **{
        name: np.array(value, np.float32)
        for name, value in {"one": 1, "two": 2, "p5": 0.5, "root": 2**0.5, "rough": 1.414}.items()
    },
}


def case(text, outputs="y"):
    """From nodes in ONNX's text syntax, each named after its output in capitals."""
    nodes = [onnx.parser.parse_node(line) for line in text.split(";")]
    for node in nodes:
        node.name = node.output[0].upper()
    read = {name for node in nodes for name in node.input}
    inputs, weights = ({k: v for k, v in each.items() if k in read} for each in (INPUTS, WEIGHTS))
    return model_of(nodes, inputs, 21, outputs.split(), weights), inputs


def reasons(opscope, text, outputs="y", *flags):
    """By step, for those that have any."""
    plan = opscope.json("inspect", save(opscope, *case(text, outputs))[0], "--plan", *flags)
    return {step["name"]: step["declined"] for step in plan["steps"] if step["declined"]}


def attention(middle, softmax="Softmax"):
    return f"s = MatMul(q, k); {middle}; p = {softmax}(m); y = MatMul(p, v)"


def layer_norm(axes="last", ending="y = Mul(n, row)"):
    return f"""m = ReduceMean(rows, {axes}); c = Sub(rows, m); s = Pow(c, two);
        a = ReduceMean(s, {axes}); e = Add(a, p5); d = Sqrt(e); n = Div(c, d); {ending}"""


def gelu(divisor="root", ending="y = Mul(p, p5)"):
    return f"d = Div(x, {divisor}); e = Erf(d); a = Add(e, one); p = Mul(a, x); {ending}"


def int8(x="DequantizeLinear(bytes, p5)", w="DequantizeLinear(byte_square, p5)", y="MatMul"):
    return f"a = {x}; b = {w}; y = {y}(a, b)"


CONV = "t = Conv(x, w); "
CONV_RELU = CONV + "y = Relu(t)"
LOG_SOFTMAX = """m = ReduceMax(rows, last); s = Sub(rows, m); e = Exp(s); a = ReduceSum(e, {});
    l = Log(a); y = Sub(s, l)"""
WHOLE = {
    "activation": CONV_RELU,
    "bias": "t = MatMul(rows, square); y = Add(t, row)",
    "batch_norm": CONV + "y = BatchNormalization(t, channels, channels, channels, channels)",
    "residual": CONV + "y = Add(t, other)",
    "attention": attention("m = Add(s, mask)"),
    "layer_norm": layer_norm(),
    "log_softmax": LOG_SOFTMAX.format("last"),
    "gelu": gelu(),
    "swish": "s = Sigmoid(x); y = Mul(x, s)",
    "int8": int8(),
    "bottleneck": "t = Conv(large, w); d = Conv<group = 4>(t, depthwise); y = Conv(d, w)",
}


def test_an_output_between_conv_and_relu(opscope):
    reason = "activation: 't' is also an output"
    assert reasons(opscope, CONV_RELU, "y t") == {"T": [reason], "Y": [reason]}
    assert reason in opscope("inspect", "m.onnx", "--plan").stdout
    profile = opscope.json("profile", "m.onnx", "--runs", 2)
    assert [step["declined"] for step in profile["steps"] if step["nodes"]] == [[reason]] * 2


def test_a_mask_that_attention_cannot_take(opscope):
    reason = "attention: needs a mask that is added to the scores, got node 'M' (Where)"
    found = reasons(opscope, attention("m = Where(keep, s, one)"))
    assert found == {step: [reason] for step in "SMPY"}
    assert reason in " ".join(opscope("inspect", "m.onnx", "--plan").stdout.split())


NEAR = [
    (CONV_RELU + "; z = Softmax(t)", "y z", "activation: 't' is also read by node 'Z' (Softmax)"),
    (CONV + "y = Atan(t)", "y", "activation: has no fast form of Atan"),
    (CONV + "y = Clip(t, bound)", "y", "activation: has no fast form of Clip with computed bounds"),
    (
        "t = MatMul(wide, wide_square); y = Relu(t)",
        "y",
        "activation: needs float16 or bfloat16 or float32, got float64",
    ),
    (CONV + "y = Add(t, shift)", "y", "bias: 'shift' is not a constant"),
    (CONV + "y = Add(t, row)", "y", "bias: needs one value for each channel, got [6]"),
    (CONV + "y = Add(t, t)", "y", "residual: 't' is also needed as another operand"),
    (WHOLE["batch_norm"], "y t", "batch_norm: 't' is also an output"),
    (WHOLE["bottleneck"], "y d", "bottleneck: 'd' is also an output"),
    (WHOLE["attention"], "y p", "attention: 'p' is also an output"),
    (attention("m = Add(s, masks)"), "y", "attention: needs one mask, which does not enlarge"),
    (attention("m = Mul(s, mask)"), "y", "attention: needs a mask that is added to the scores"),
    (attention("m = Mul(s, bound)"), "y", "attention: needs one constant scale, before the mask"),
    (attention("m = Tanh(s)"), "y", "attention: needs only a scale and a mask before the Softmax"),
    (attention("m = Mul(s, p5)", "Softmax<axis = 1>"), "y", "attention: needs a Softmax over"),
    (layer_norm(), "y c", "layer_norm: 'c' is also an output"),
    (layer_norm("first"), "y", "layer_norm: needs means over the last axis alone"),
    (
        layer_norm(ending="y = Neg(n)"),
        "y",
        "layer_norm: needs a Mul by a vector of scales after the Div",
    ),
    (LOG_SOFTMAX.format("first"), "y", "log_softmax: needs ReduceMax and ReduceSum over the same"),
    (gelu("rough"), "y", "gelu: needs the constant 1.414214, got 1.414"),
    (gelu(ending="y = Neg(p)"), "y", "gelu: needs a Mul by the input and one by 0.5 after the Add"),
    ("s = HardSigmoid(x); y = Mul(x, s)", "y", "swish: needs a HardSigmoid with alpha 1/6"),
    (int8(x="DequantizeLinear(words, p5)"), "y", "int8: needs 8-bit activations, got int16"),
    (int8(x="DequantizeLinear(bytes, row)"), "y", "int8: needs one scale for the activations"),
    (int8(y="Gemm<alpha = 2.0>"), "y", "int8: needs a Gemm whose alpha is 1"),
    (
        int8(w="DequantizeLinear<axis = 0, block_size = 3>(byte_square, blocks)"),
        "y",
        "int8: cannot take weights with block scales",
    ),
]


@pytest.mark.parametrize(("text", "outputs", "reason"), NEAR, ids=[each[2] for each in NEAR])
def test_a_near_match_says_why_and_is_still_right(opscope, text, outputs, reason):
    found = reasons(opscope, text, outputs)
    assert any(each.startswith(reason) for step in found.values() for each in step), found
    assert_like_peer(opscope, *case(text, outputs), 1e-3)


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_match_says_nothing_unless_it_is_switched_off(opscope, name):
    assert reasons(opscope, WHOLE[name]) == {}
    found = reasons(opscope, WHOLE[name], "y", "--disable-fusion", name)
    assert any(f"{name}: switched off" in step for step in found.values()), found


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        # The second Conv takes the sum, so the first loses nothing by having two readers.
        (CONV + "u = Conv(t, w); y = Add(t, u)", []),
        (CONV + gelu().replace("x", "t"), []),
        (CONV + "y = Softmax(t)", []),
        ("m = ReduceMean(rows, last); y = Sub(rows, m)", []),
        ("s = MatMul(q, k); y = Softmax(s)", []),
        (CONV_RELU, ["--no-fuse"]),
    ],
)
def test_no_reason_without_a_near_match(opscope, text, flags):
    assert reasons(opscope, text, "y", *flags) == {}
