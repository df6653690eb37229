"""Random ops give new numbers on each trip of a loop, and the same on each run."""

import numpy as np
import onnx
import pytest
from single_nodes import f32, one_node, run, save

DRAWS = [
    "RandomUniform<shape=[1,64]>()",
    "RandomUniform<shape=[1,64], seed=3.0>()",
    "RandomNormal<shape=[1,64]>()",
    "RandomUniformLike(half)",
    "RandomNormalLike(x)",
    "Bernoulli(half)",
    "Multinomial<sample_size=64>(half)",
    "Dropout(half, ratio, yes)",
    "Dropout<seed=1>(x, ratio, yes)",
]
INPUTS = {"x": np.ones((1, 64), np.float32)}


def looping(draw):
    """Three trips of a Loop around two of a Scan, around an If."""
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 17]>
        g (float[1,64] x) => (y)
        <int64 three = {{3}}, bool yes = {{1}}, float ratio = {{0.5}}, float[2] two = {{0, 0}},
         int64[2] size = {{1, 64}}> {{
            half = Expand(ratio, size)
            y = Loop(three, yes) <body = outer (i, go) => (go, pair) {{
                pair = Scan(two) <num_scan_inputs = 1, body = inner (unused) => (chosen) {{
                    chosen = If(go) <then_branch = a () => (drawn) {{ drawn = {draw} }},
                                     else_branch = b () => (other) {{ other = {draw} }}>
                }}>
            }}>
        }}""")


@pytest.mark.parametrize("draw", DRAWS)
def test_new_on_each_trip_and_the_same_on_each_run(draw, opscope):
    (first,) = run(opscope, looping(draw), INPUTS)
    assert len(np.unique(first.reshape(6, 64), axis=0)) == 6
    np.testing.assert_array_equal(run(opscope, looping(draw), INPUTS, "reference")[0], first)


def test_a_dump_shows_the_numbers_of_the_run(opscope):
    model = looping(DRAWS[0])
    (y,) = run(opscope, model, INPUTS)
    opscope("dump", *save(opscope, model, INPUTS), "-o", "dump.npz")
    dump = np.load(opscope.folder / "dump.npz")
    drawn = [dump[name] for name in dump if "drawn" in name]
    np.testing.assert_array_equal(np.reshape(drawn, y.shape), y)


@pytest.mark.parametrize(("dtype", "attributes"), [(np.int32, {}), (np.int64, {"dtype": 7})])
def test_multinomial_follows_its_logits(dtype, attributes, opscope):
    shares = f32([0.1, 0, 0.6, 0.3], [0, 0, 0, 1])
    with np.errstate(divide="ignore"):
        logits = np.log(shares) + 1000
    (y,) = run(opscope, *one_node("Multinomial", [logits], 22, sample_size=10000, **attributes))
    assert (y.dtype, y.shape) == (dtype, (2, 10000))
    found = np.array([np.bincount(row, minlength=4) for row in y]) / 10000
    np.testing.assert_allclose(found, shares, rtol=0.1)


def test_dropout_in_training_scales_what_it_keeps(opscope):
    x = np.arange(1, 10001, dtype=np.float32)
    y, mask = run(opscope, *one_node("Dropout", [x, np.float32(0.75), True], 13, 2))
    np.testing.assert_array_equal(y, 4 * x * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    files = save(opscope, *one_node("Dropout", [x, np.float32(1), True], 13))
    assert "less than 1, found 1" in opscope.error("run", *files)
