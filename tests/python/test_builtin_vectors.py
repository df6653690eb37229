"""The cases that LiteRT's own ops compute, judged by LiteRT and by NumPy on the headers alone."""

import json

import numpy as np
import pytest
from test_vectors import generate, refusal
from tflite_cases import Case as Model
from vector_tools import Case, compile_c

GATES = ["input", "forget", "cell", "output"]


def rescaled(sums, multiplier, shift, is_wide=False):
    """As docs/vectors.md has it: two roundings, or one for 64-bit sums."""
    sums, multiplier, shift = (np.asarray(x, np.int64) for x in (sums, multiplier, shift))
    if is_wide:
        return (sums * np.minimum((multiplier + 2**15) >> 16, 32767) + 2 ** (14 - shift)) >> (
            15 - shift
        )
    high = ((sums << np.maximum(shift, 0)) * multiplier + 2**30) >> 31
    right = np.maximum(-shift, 0)
    return np.sign(high) * ((np.abs(high) + (1 << right >> 1)) >> right)


def one(opscope, **spec):
    """The macros, and the arrays as int64. Its model.tflite gives its output."""
    (case,) = generate(opscope, [{"name": "c"} | spec])
    output = case.arrays.get("output_ref", case.arrays.get("output"))
    np.testing.assert_array_equal(case.tflite_output().ravel(), output)
    assert len(set(output.tolist())) > 3
    compile_c(opscope.folder, '#include "out/c/test_data.h"\nint main(void) { return 0; }\n')
    return case.macros, {name: values.astype(np.int64) for name, values in case.arrays.items()}


def sizes(macros, pattern, words):
    return [macros[pattern.format(word)] for word in words.split()]


@pytest.mark.parametrize("kind", ["int8", "int16"])
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_transpose_conv(opscope, kind, padding):
    window = {"filter": [3, 4], "stride": [2, 3], "padding": padding, "activation": "relu6"}
    m, a = one(
        opscope, op="transpose_conv", shape=[2, 4, 5, 3], out_channels=6, type=kind, **window
    )
    x, weights = (
        a["input"].reshape(2, 4, 5, 3) + m["INPUT_OFFSET"],
        a["weights"].reshape(6, 3, 4, 3),
    )
    sums = np.zeros([2, 9, 16, 6], np.int64)
    for i, j in np.ndindex(4, 5):
        sums[:, 2 * i : 2 * i + 3, 3 * j : 3 * j + 4] += np.einsum(
            "nc,ohwc->nhwo", x[:, i, j], weights
        )
    sums = sums[:, m["PAD_Y"] :, m["PAD_X"] :][:, : m["OUTPUT_H"], : m["OUTPUT_W"]] + a["biases"]
    assert sums.shape[1:3] == {"same": (8, 15), "valid": (9, 16)}[padding]
    y = rescaled(sums, a["output_mult"], a["output_shift"], kind == "int16") + m["OUTPUT_OFFSET"]
    np.testing.assert_array_equal(
        a["output_ref"], y.clip(*sizes(m, "OUT_ACTIVATION_{}", "MIN MAX")).ravel()
    )


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_batch_matmul(opscope, kind):
    shapes = {"shape": [3, 1, 7, 5], "shape2": [2, 4, 7], "adj_x": True, "adj_y": True}
    m, a = one(
        opscope,
        op="batch_matmul",
        type=kind,
        clamp=[-100, 120],
        input_range=[-1, 3],
        output_scale=0.1,
        **shapes,
    )
    left = a["lhs_transposed_tensor"].reshape(sizes(m, "LHS_{}", "BATCH HEIGHT COLS ROWS"))
    right = a["rhs_input_tensor"].reshape(sizes(m, "RHS_{}", "BATCH HEIGHT ROWS COLS"))
    sums = (left + m["LHS_OFFSET"]) @ (right + m["RHS_OFFSET"]).swapaxes(2, 3)
    assert list(sums.shape) == sizes(m, "OUTPUT_{}", "BATCH HEIGHT ROWS COLS")
    y = rescaled(sums, m["OUTPUT_MULTIPLIER"], m["OUTPUT_SHIFT"], kind == "int16")
    np.testing.assert_array_equal(a["output"], (y + m["OUTPUT_OFFSET"]).clip(-100, 120).ravel())


@pytest.mark.parametrize("op", ["minimum", "maximum"])
def test_extremes(opscope, op):
    m, a = one(opscope, op=op, shape=[2, 1, 4, 3], shape2=[5, 1, 3])
    both = [
        a[f"input_tensor_{i}"].reshape(sizes(m, f"{{}}_{i}", "BATCH HEIGHT WIDTH CHANNEL"))
        for i in (1, 2)
    ]
    np.testing.assert_array_equal(a["output"], getattr(np, op)(*both).ravel())


def test_pad(opscope):
    amounts = {"pad_before": [0, 1, 2], "pad_after": [1, 0, 3], "pad_value": 2.5}
    m, a = one(opscope, op="pad", shape=[2, 3, 4], input_scale=0.05, input_zero_point=3, **amounts)
    pairs = list(
        zip(*(sizes(m, side + "_PAD_{}", "N H W C") for side in ("PRE", "POST")), strict=True)
    )
    x = a["input_tensor"].reshape(sizes(m, "INPUT_{}", "N H W C"))
    assert (m["PAD_VALUE"], m["OUTPUT_SIZE"]) == (53, 3 * 4 * 9)
    np.testing.assert_array_equal(a["output"], np.pad(x, pairs, constant_values=53).ravel())


def test_transpose(opscope):
    m, a = one(opscope, op="transpose", shape=[2, 3, 4], perm=[2, 0, 1])
    assert (m["IN_DIM"], m["OUT_DIM"], m["PERM"]) == ([2, 3, 4, 0], [4, 2, 3, 0], [2, 0, 1])
    np.testing.assert_array_equal(
        a["output"], a["input_tensor"].reshape(2, 3, 4).transpose(2, 0, 1).ravel()
    )


def test_softmax_to_int16(opscope):
    _, a = one(opscope, op="softmax", shape=[3, 9], output_type="int16", input_scale=1 / 32)
    powers = np.exp(a["input"].reshape(3, 9) / 32)
    np.testing.assert_allclose(
        a["output_ref"] + 32768, (65536 * powers / powers.sum(1, keepdims=True)).ravel(), atol=2
    )


@pytest.mark.parametrize("state", ["int8", "int16"])
def test_svdf(opscope, state):
    m, a = one(
        opscope, op="svdf", shape=[4, 2, 7], out_channels=5, rank=2, memory=3, state_type=state
    )
    assert sizes(m, "{}_BATCHES", "INPUT FEATURE TIME") == [2, 10, 3]
    memory = a["state"].reshape(2, 10, 3)
    for x in a["input_sequence"].reshape(4, 2, 7):
        sums = (x - m["INPUT_OFFSET"]) @ a["weights_feature"].reshape(10, 7).T
        latest = rescaled(sums, m["MULTIPLIER_IN"], m["SHIFT_1"]).clip(
            *sizes(m, "IN_ACTIVATION_{}", "MIN MAX")
        )
        memory = np.dstack([memory[:, :, 1:], latest])
    sums = (memory * a["weights_time"].reshape(10, 3)).reshape(2, 5, 6).sum(2) + a["biases"]
    y = (rescaled(sums, m["MULTIPLIER_OUT"], m["SHIFT_2"]) + m["OUTPUT_OFFSET"]).clip(-128, 127)
    np.testing.assert_array_equal(a["output_ref"], y.ravel())
    assert np.ptp(y) > 200


@pytest.mark.parametrize(("kind", "levels"), [("int8", 1.5), ("int16", 200)])
@pytest.mark.parametrize("by_time", [False, True])
def test_lstm_is_near_the_real_one_that_its_headers_describe(opscope, kind, levels, by_time):
    m, a = one(
        opscope,
        op="lstm",
        shape=[4, 3, 5],
        out_channels=6,
        time_major=by_time,
        type=kind,
        cell_clip=0.9,
    )

    def ratio(name):
        return m[name + "_MULTIPLIER"] * 2.0 ** (m[name + "_SHIFT"] - 31)

    def gate(name, x, hidden):
        given = x @ a[f"{name}_gate_input_weights"].reshape(6, 5).T + a[f"{name}_gate_bias"]
        fed_back = hidden @ a[f"{name}_gate_hidden_weights"].reshape(6, 6).T
        prefix = name.upper() + "_GATE_"
        real = (given * ratio(prefix + "INPUT") + fed_back * ratio(prefix + "HIDDEN")) / 4096
        return np.tanh(real) if name == "cell" else 1 / (1 + np.exp(-real))

    x, y = (
        a[name].reshape(4, 3, -1).swapaxes(0, not by_time) for name in ("input_tensor", "output")
    )
    assert list(x.shape[:2]) == sizes(m, "{}", "TIME_STEPS BATCH_SIZE")
    clip = m["CELL_CLIP"] * 2.0 ** m["CELL_SCALE_POWER"]
    assert clip == pytest.approx(0.9, abs=1e-3)
    hidden = cell = np.zeros([x.shape[1], 6])
    for step, result in zip(x + m["INPUT_ZERO_POINT"], y - m["OUTPUT_ZERO_POINT"], strict=True):
        let_in, kept, news, let_out = (gate(name, step, hidden) for name in GATES)
        cell = (kept * cell + let_in * news).clip(-clip, clip)
        np.testing.assert_allclose(
            result, let_out * np.tanh(cell) * 2**30 * ratio("OUTPUT"), atol=levels
        )
        hidden = result


def test_a_pool_has_both_sets_of_names(opscope):
    window = {"filter": [3, 5], "stride": [1, 2], "padding": "same", "clamp": [-90, 99]}
    m, a = one(opscope, op="average_pool", shape=[2, 6, 7, 4], **window)
    assert sizes(m, "{}", "BATCH_SIZE INPUT_C OUTPUT_C ACTIVATION_MIN ACTIVATION_MAX") == [
        2,
        4,
        4,
        -90,
        99,
    ]
    assert [sizes(m, name + "_{}", "H W") for name in ("FILTER", "STRIDE", "PADDING")] == [
        [3, 5],
        [1, 2],
        [1, 2],
    ]
    assert (list(a["input_tensor"]), list(a["output"])) == (list(a["input"]), list(a["output_ref"]))


def test_a_test_may_define_the_softmax_tables_itself(opscope):
    generate(opscope, [{"name": "s", "op": "softmax", "type": "int16", "shape": [4]}])
    source = '#include <stdio.h>\nconst short s_exp_lut[1] = {0};\n#include "out/s/test_data.h"\n'
    assert (
        compile_c(
            opscope.folder, source + 'int main(void) { return !printf("%d", s_exp_lut[512]); }\n'
        )
        == "32767"
    )


def test_arithmetic_that_litert_lacks_gets_a_warning(opscope):
    spec = {"name": "c", "op": "conv", "shape": [1, 30, 30, 2], "out_channels": 8, "filter": 1}
    generate(opscope, [spec | {"rounding": "single"}])
    (listed,) = opscope.json("vectors", "spec.json", "-o", "out")["cases"]
    case = Case(opscope.folder / "out/c")
    count = np.count_nonzero(case.tflite_output().ravel() != case.arrays["output_ref"])
    assert (
        f"model.tflite's output differs in {count} of 7200 values, by up to 1"
        in listed["warnings"][0]
    )


def test_a_substitution_may_still_be_named_like_a_newer_key(opscope):
    template = {"name": "c${rank}", "op": "softmax", "shape": [2, "${rank}"]}
    cases = generate(opscope, [{"template": template, "substitutions": {"rank": [3, 4]}}])
    assert [case.macros["ROW_SIZE"] for case in cases] == [3, 4]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"op": "transpose", "perm": [0, 0, 1]}, "each axis once"),
        ({"op": "pad", "pad_before": [1]}, "3 numbers"),
        ({"op": "batch_matmul", "shape2": [5, 2]}, "4 rows"),
        ({"op": "maximum", "shape2": [5]}, "broadcast"),
        ({"op": "lstm", "out_channels": 2, "rounding": "single"}, "does not apply to lstm"),
        ({"op": "svdf", "out_channels": 2}, "memory"),
    ],
)
def test_a_wrong_case(opscope, spec, expected):
    assert expected in refusal(opscope, [{"name": "c", "shape": [2, 3, 4]} | spec])


@pytest.mark.parametrize(
    ("op", "kind", "form"),
    [
        ("CONV_2D", "int16", "conv"),
        ("CONV_2D", "uint8", "CONV_2D"),
        ("DEPTHWISE_CONV_2D", "int8", "depthwise_conv"),
        ("TRANSPOSE_CONV", "int8", "transpose_conv"),
        ("BATCH_MATMUL", "int8", "batch_matmul"),
        ("ADD", "int8", "add"),
        ("SOFTMAX", "int8", "softmax"),
        ("MAXIMUM", "int8", "maximum"),
        ("PAD", "int8", "pad"),
        ("SVDF", "int8", "svdf"),
        ("LOGISTIC", "int8", "LOGISTIC"),
        ("LSTM", "int8", "LSTM"),
    ],
)
def test_a_node_of_a_tflite_file(opscope, op, kind, form):
    for seed in range(3):
        (opscope.folder / "m.tflite").write_bytes(Model(op, kind, seed).content())
        (listed,) = opscope.json("vectors", "m.tflite", "--node", 0, "-o", seed)["cases"]
        assert (listed["op"], listed["warnings"]) == (form, [])
        found = Case(opscope.folder / listed["folder"]).tflite_output()
        theirs = opscope(
            "run",
            "m.tflite",
            "--runtime",
            "litert",
            "--runtime-option",
            "kernels=reference",
            "--format",
            "json",
        )
        np.testing.assert_array_equal(
            found.ravel(), np.ravel(json.loads(theirs.stdout)["outputs"][0]["data"])
        )
