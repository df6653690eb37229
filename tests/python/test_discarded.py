"""check, on Infs and NaNs that later nodes drop."""

import json

import numpy as np
import pytest
from test_verdicts import floats, save, store

WEIGHTS = {name: np.array([value]) for name, value in (("i0", 0), ("i1", 1), ("i2", 2))}
WEIGHTS |= {"row1": np.array([[False], [True]]), "w": np.ones((2, 2), "float32")}
WEIGHTS |= {"crop": np.array([-1, 0, 0, 0]), "zero": np.float32(0), "pick": np.array([False, True])}

# Each takes t, of shape [2,2], to a d that owes nothing to its row 0.
DROPS = [
    "d = Slice(t, i1, i2)",
    "d = Gather(t, i1)",
    "u, d = Split(t)",
    "d = Where(row1, t, zero)",
    "d = Pad(t, crop)",
    "d = Compress<axis=0>(t, pick)",
    "u = Concat<axis=1>(t, x) v = Transpose(u) d = Gather<axis=1>(v, i1)",
    "u = MatMul(t, w) v = Softmax(u) d = Slice(v, i1, i2)",
    "u = Greater(t, zero) v = Cast<to=1>(u) d = Gather(v, i1)",
    "u = ArgMax(t) d = Abs(x)",
]


def check(opscope, nodes, x, *arguments, code=0):
    save(opscope, f"(float[2,2] x) => (float[a,b] y) {{ {nodes} }}", **WEIGHTS)
    store(opscope, "in.npz", x=floats(*x))
    done = opscope("check", "m.onnx", "-i", "in.npz", *arguments, "--format", "json", code=code)
    report = json.loads(done.stdout)
    return report | {"origins": {row["name"]: row["origin"] for row in report["tensors"]}}


@pytest.mark.parametrize("drop", DROPS)
def test_a_discarded_nan_is_noted_and_outranked(opscope, drop):
    x = [[-1, 1], [4, 9]]
    report = check(opscope, f"t = Sqrt(x) {drop} y = Identity(d)", x)
    assert (report["first_nan"], report["origins"]["t"]) == (None, "discarded")
    report = check(opscope, f"t = Sqrt(x) {drop} a = Exp(d) y = Acos(a)", x, code=1)
    assert (report["first_nan"]["node"], report["first_nan"]["fate"]) == ("y", "output")
    assert (
        "discarded before any output (1): 't'"
        in opscope("check", "m.onnx", "-i", "in.npz", code=1).stdout
    )


@pytest.mark.parametrize("drop", DROPS[:-1])
def test_the_element_that_is_kept_is_the_finding(opscope, drop):
    report = check(opscope, f"t = Sqrt(x) {drop} y = Identity(d)", [[-1, 1], [4, -9]], code=1)
    assert report["first_nan"]["node"] == "t"
    if "MatMul" not in drop:  # Past a product, only the tensor is known.
        assert report["first_nan"]["position"] == [1, 1]
        assert report["first_nan"]["inputs"][0]["value"] == -9


def test_two_nans_in_one_tensor_are_told_apart_through_a_product(opscope):
    nodes = "s = Sqrt(x) a = Acos(x) t = Add(s, a) u = MatMul(t, w) y = Gather(u, i1)"
    report = check(opscope, nodes, [[-1, 0], [0, 2]], code=1)
    assert (report["first_nan"]["node"], report["origins"]["s"]) == ("a", "discarded")


def test_an_inputs_nan_does_not_hide_behind_a_discarded_one(opscope):
    nodes = "n = Gather(x, i0) s = Sqrt(n) t = Concat<axis=0>(s, x) y = Gather(t, i2)"
    report = check(opscope, nodes, [[-1, 0], [np.nan, 2]], code=1)
    assert (report["first_nan"]["node"], report["origins"]["s"]) == ("t", "discarded")


def test_a_hidden_nan_is_a_finding_but_ranks_below_one_in_an_output(opscope):
    hidden = "t = Sqrt(x) g = Greater(t, zero) h = Cast<to=1>(g)"
    report = check(opscope, f"{hidden} y = Gather(h, i0)", [[-1, 1], [4, 9]], code=1)
    assert (report["first_nan"]["node"], report["first_nan"]["fate"]) == ("t", "hidden")
    report = check(opscope, f"{hidden} a = Acos(x) y = Add(h, a)", [[-1, 1], [4, 9]], code=1)
    assert report["first_nan"]["node"] == "a"


def test_a_discarded_overflow_is_a_finding_but_a_pole_is_not(opscope):
    x = [[0, 100], [1, 2]]
    report = check(opscope, "t = Exp(x) y = Gather(t, i1)", x, code=1)
    assert (report["first_inf"]["node"], report["first_inf"]["fate"]) == ("t", "discarded")
    report = check(opscope, "t = Exp(x) d = Gather(t, i1) y = Acos(d)", x, code=1)
    assert (report["first_inf"]["node"], report["first_nonfinite"]["node"]) == ("t", "y")
    nodes = "t = Log(x) b = Cast<to=7>(t) f = Cast<to=1>(b) y = Where(row1, f, x)"  # As T5 does.
    assert check(opscope, nodes, x)["origins"]["t"] == "discarded"


def test_a_hidden_overflow_ranks_above_the_nan_that_it_causes(opscope):
    nodes = "e = Exp(x) r = Reciprocal(e) u = MatMul(r, w) y = Div(u, u)"
    report = check(opscope, nodes, [[100, 100], [1, 2]], code=1)
    assert (report["first_nonfinite"]["node"], report["first_nan"]["node"]) == ("e", "y")


@pytest.mark.parametrize(("row", "code"), [("i0", 1), ("i1", 0)])
def test_a_nan_is_followed_inside_a_branch(opscope, row, code):
    nodes = f"""go = Constant<value=bool {{1}}>() y = If(go) <
        then_branch = a () => (float[1,2] d) {{ t = Sqrt(x) d = Gather(t, {row}) }},
        else_branch = b () => (float[1,2] e) {{ e = Gather(x, i0) }}>"""
    assert check(opscope, nodes, [[-1, 1], [4, 9]], code=code)["origins"]["t"] == (
        "created" if code else "discarded"
    )


def test_an_ignored_nan_is_not_blamed_on_the_next_node(opscope):
    report = check(opscope, "t = Sqrt(x) u = Neg(t) y = Abs(u)", [[-1, 1], [4, 9]], "--ignore", "t")
    assert set(report["origins"].values()) == {"supplied"}


STEPS = [
    "Sqrt({a})",
    "Sqrt({a})",
    "Add({a}, {b})",
    "Where(row1, {a}, {b})",
    "Where(pick, {a}, {b})",
    "Transpose({a})",
    "MatMul({a}, {b})",
    "Softmax({a})",
    "Trilu({a})",
    "Gather({a}, twice)",
    "CumSum({a}, axis)",
    "Neg({a})",
]


def test_a_nan_is_a_finding_just_when_an_output_has_it(opscope):
    """These ops all pass a NaN on or drop it, so ONNX Runtime's output is the judge."""
    api = pytest.importorskip("opscope", reason="built without Python")
    random = np.random.default_rng(0)
    weights = WEIGHTS | {"twice": np.array([1, 1]), "axis": np.array(1)}
    outcomes = []
    for _ in range(150):
        nodes = ["t0 = Identity(x)"]
        for i in range(1, 8):
            step = random.choice(STEPS).format(a=f"t{i - 1}", b=f"t{random.integers(i)}")
            nodes.append(f"t{i} = {step}")
        text = f"(float[2,2] x) => (float[1,2] y) {{ {' '.join(nodes)} y = Gather(t7, i1) }}"
        path = opscope.folder / save(opscope, text, **weights)
        inputs = {"x": random.normal(1, 1, (2, 2)).astype("float32")}
        tensors = api.reference_tensors(path, inputs)
        executor = api.DebugExecutor(api.Model.load(path), threads=1)
        executor.set_inputs(inputs)
        reaches = bool(np.isnan(tensors["y"]).any())
        assert executor.check().found == reaches, (text, inputs)
        outcomes.append((reaches, any(np.isnan(each).any() for each in tensors.values())))
    assert min(outcomes.count((True, True)), outcomes.count((False, True))) > 10
