"""Loops that make no trips or draw random numbers, and the Scan of opset 8."""

import numpy as np
import pytest
from onnx_text import assert_same, input_options, ours, theirs, write_model

X = np.array([1, 0, 3], "float32")
INNER = """
    two = Constant <value = int64 {2}> ()
    out = Loop (two, c) <body = b2 (int64 j, bool e) => (bool f, row) {
        f = Identity (e)  row = Neg (x) }>"""


def loop(body, declared=""):
    return f"""g (float[N] x, int64 n) => (y) {{
        y = Loop (n, "") <body = b (int64 i, bool c) => (bool d, {declared} out) {{
            d = Identity (c)  {body} }}> }}"""


@pytest.mark.parametrize(
    ("body", "declared", "shape"),
    [
        ("out = Neg (x)", "", (3,)),
        ("out = Neg (x)", "float[K]", (3,)),
        ("out = Identity (i)", "", ()),
        ("out = Constant <value_floats = [1.0, 2.0]> ()", "", (2,)),
        ("s = Shape (x)  t = Concat <axis = 0> (s, s)  out = Expand (x, t)", "", (3, 3)),
        ("out = NonZero (x)", "", (1, 2)),
        (INNER, "", (2, 3)),
    ],
)
def test_a_loop_of_no_trips_has_the_shape_of_any_other(opscope, body, declared, shape):
    write_model(opscope, loop(body, declared))
    for trips in (0, 2):
        assert ours(opscope, {"x": X, "n": np.array(trips)})["y"].shape == (trips, *shape)


@pytest.mark.parametrize(
    ("body", "declared", "shape"),
    [
        ("out = Gather (x, i)", "", (0,)),
        ("v = Gather (x, i)  u = Expand (v, n)  out = NonZero (u)", "int64[1, K]", (0, 1, 0)),
        ("v = Gather (x, i)  u = NonZero (v)  out = Neg (u)", "int64[5]", (0, 5)),
    ],
)
def test_a_body_that_would_fail_does_not_fail_a_loop_of_no_trips(opscope, body, declared, shape):
    write_model(opscope, loop(body, declared))
    assert ours(opscope, {"x": X[:0], "n": np.array(0)})["y"].shape == shape


def test_finding_the_shape_is_not_observed(opscope):
    write_model(opscope, loop(INNER))
    opscope("dump", "m.onnx", *input_options(opscope, {"x": X, "n": np.array(0)}), "-o", "d.npz")
    assert list(np.load(opscope.folder / "d.npz")) == ["y"]


def test_random_numbers_like_a_constant_are_new_on_each_trip(opscope):
    body = """k = Constant <value = float[2] {1, 2}> ()
        out = If (c) <then_branch = t () => (p) { r = RandomUniformLike (k)  p = Add (r, k) },
                      else_branch = e () => (q) { q = Neg (k) }>"""
    write_model(opscope, loop(body))
    first, again = (ours(opscope, {"x": X, "n": np.array(3)})["y"] for _ in range(2))
    assert len(np.unique(first)) == 6
    assert first.tolist() == again.tolist()


def test_a_scan_over_an_empty_axis(opscope):
    text = """g (float[3] s, float[3, T] x) => (t, y) {
        t, y = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            body = b (a, v) => (sum, out) { sum = Add (a, v)  out = Concat <axis = 0> (a, v) }> }"""
    write_model(opscope, text)
    found = ours(opscope, {"s": X, "x": np.zeros((3, 0), "float32")})
    assert_same(found, {"t": X, "y": np.zeros((6, 0), "float32")})


def test_the_scan_of_opset_8(opscope):
    text = """g (int64[2] n, float[2, 2] s, float[2, 3, 2] x) => (float[2, 2] t, float[2, 3, 2] y) {
        t, y = Scan (n, s, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[2] a, float[2] v) => (float[2] sum, float[2] out) {
                sum = Add (a, v)  out = Neg (sum) }> }"""
    write_model(opscope, text, opset=8)
    x = np.arange(12, dtype="float32").reshape(2, 3, 2)
    feed = {"n": np.array([3, 2]), "s": x[:, 0] + 1, "x": x}
    assert_same(ours(opscope, feed), theirs(opscope, feed))
