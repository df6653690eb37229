"""LogSoftmax, as one node and written out, against NumPy in a wider type."""

import numpy as np
import pytest
from onnx import helper
from single_nodes import i64, model_of, noise, run, save


def written_out(x, max_axes, sum_axes, outputs):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["top"], axes=max_axes),
        helper.make_node("Sub", ["x", "top"], ["shifted"]),
        helper.make_node("Exp", ["shifted"], ["powers"]),
        helper.make_node("ReduceSum", ["powers", "axes"], ["sum"]),
        helper.make_node("Log", ["sum"], ["log"]),
        helper.make_node("Sub", ["shifted", "log"], ["y"]),
    ]
    return model_of(nodes, {"x": x}, 13, outputs, {"axes": i64(*sum_axes)}), {"x": x}


@pytest.mark.parametrize(
    ("dtype", "max_axes", "sum_axes", "outputs", "fused"),
    [
        (np.float32, [-1], [2], ["y"], True),
        (np.float32, [0, 2], [2, 0], ["y"], True),
        (np.float64, [1], [1], ["y"], True),
        (np.float16, [0], [0], ["y"], True),
        (np.float32, [2], [1], ["y"], False),
        (np.float32, [2], [2], ["y", "shifted"], False),
        (np.float32, [2], [2], ["y", "sum"], False),
    ],
)
def test_fusion(dtype, max_axes, sum_axes, outputs, fused, opscope):
    x = noise(3, 5, 37).astype(dtype)
    x[0, 0, :3], x[1, 1, 7], x[1, 2, 36], x[1, 3, 0] = 2, np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        shifted = x.astype(np.longdouble) - x.max(tuple(max_axes), keepdims=True)
        expected = shifted - np.log(np.exp(shifted).sum(tuple(sum_axes), keepdims=True))
    case = written_out(x, max_axes, sum_axes, outputs)
    plan = opscope("inspect", save(opscope, *case)[0], "--plan", "--format", "json").stdout
    assert ("highway.softmax" in plan) == fused
    tolerance = 1e-3 if dtype == np.float16 else 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(run(opscope, *case)[0], expected, tolerance)
