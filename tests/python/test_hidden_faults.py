"""Faults that look like one of the things that diff and check let pass."""

import numpy as np
import pytest
from test_discarded import check
from test_verdicts import diff, floats, save, store

HALF = ("--emulate", "fp16", "--against", "fp32")


@pytest.mark.parametrize(
    "use",
    [
        "n = NonZero(k)",
        "n = Compress(x, f)",
        "m = NonZero(k) n = Shape(m)",
        "c = Cast<to=7>(f) e = Gather(c, i0) n = Slice(x, i0, e)",
    ],
)
def test_a_nan_that_decides_a_size_is_not_discarded(opscope, use):
    nodes = "t = Sqrt(x) k = Greater(t, zero) g = Constant<value_ints=[4]>() f = Reshape(k, g)"
    end = "v = Cast<to=1>(n) y = Flatten(v)"
    found = check(opscope, f"{nodes} {use} {end}", [[-1, -2], [-3, -4]], code=1)["first_nan"]
    assert (found["node"], found["fate"]) == ("t", "hidden")
    assert check(opscope, f"{nodes} {use} y = Abs(x)", [[-1, -2], [-3, -4]])["first_nan"] is None


@pytest.mark.parametrize("product", ["Mul(x, a)", "MatMul(x, a)"])
def test_an_overflow_to_minus_infinity_is_no_mask(opscope, product):
    save(opscope, f"(float[1,1] x) => (float[1,1] y) {{ a = Abs(x) p = {product} y = Tanh(p) }}")
    store(opscope, "in.npz", x=floats([-400]))
    assert diff(opscope, *HALF, code=1)["first_divergence"]["node"] == "p"


def test_a_random_op_excuses_values_but_not_a_shape_or_nans(opscope):
    nodes = "r = RandomNormalLike(x) y = Transpose(r)"
    save(opscope, f"(float[2,3] x) => (float[3,2] y) {{ {nodes} }}")
    r = np.random.default_rng(0).normal(size=(2, 3)).astype("float32")
    store(opscope, "in.npz", x=r)
    for known in ({"r": r}, {}):
        diff(opscope, "--against", store(opscope, "ref.npz", y=r.T, **known))
        for wrong in (r, r.T * np.nan):
            reference = store(opscope, "ref.npz", y=wrong, **known)
            assert diff(opscope, "--against", reference, code=1)["first_divergence"]["node"] == "y"


def test_a_shape_that_random_numbers_decide_is_excused(opscope):
    nodes = "r = RandomUniformLike(x) k = Less(r, x) n = NonZero(k) y = Neg(n) s = Shape(y)"
    save(opscope, f"(float[20] x) => (int64[1,a] y, int64[2] s) {{ {nodes} }}")
    store(opscope, "in.npz", x=np.full(20, 0.5, "float32"))
    n, s = np.arange(20)[None], np.array([1, 20])
    whole = {"r": np.full(20, 0.25, "float32"), "k": np.ones(20, bool), "n": n}
    for known in (whole, {}):
        report = diff(opscope, "--against", store(opscope, "ref.npz", y=-n, s=s, **known))
        assert [report["rows"][name]["verdict"] for name in "ys"] == ["excused"] * 2


def test_a_branch_that_neither_side_takes_is_not_listed(opscope):
    then = "then_branch = t () => (float[2] p) { p = Neg(x) }"
    otherwise = "else_branch = e () => (float[2] q) { q = Abs(x) }"
    save(opscope, f"(float[2] x, bool c) => (float[2] y) {{ y = If<{then}, {otherwise}>(c) }}")
    store(opscope, "in.npz", x=floats(1, 2), c=np.array(True))
    assert diff(opscope)["only_reference"] == []
    store(opscope, "other.npz", x=floats(1, 2), c=np.array(False))
    opscope("dump", "m.onnx", "-i", "other.npz", "-o", "other")
    assert diff(opscope, "--against", "other", code=1)["only_reference"] == ["q"]
