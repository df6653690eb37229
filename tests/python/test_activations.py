"""The fast activations' errors over their whole ranges, against the C library's float64."""

import math

import numpy as np
import pytest
from onnx_tools import Builder, Input, run_command

SIZES = np.concatenate(
    [np.linspace(0, 12, 20001), np.geomspace(1e-30, 1e30, 3001), np.arange(12, 99)]
)
X = np.float32(np.concatenate([SIZES, -SIZES]))
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


def sigmoid(x):
    return 1 / (1 + math.exp(-x)) if x > -700 else 0


@pytest.mark.parametrize("isa", [[], ["--max-isa", "scalar"]], ids=["best", "scalar"])
@pytest.mark.parametrize(
    ("op", "exact", "absolute"),
    [
        ("Sigmoid", sigmoid, 1.1 * SMALLEST_NORMAL),
        ("Tanh", math.tanh, 0),
        ("Erf", math.erf, 1e-7),
        ("Gelu", lambda x: x / 2 * math.erfc(-x / math.sqrt(2)), 1e-7),
    ],
)
def test_an_activation_is_within_a_few_roundings(opscope, op, exact, absolute, isa):
    b = Builder()
    getattr(b, op)(Input(X))
    [found] = run_command(opscope, b.model(), b.inputs, *isa)
    np.testing.assert_allclose(found, [exact(float(x)) for x in X], 4e-7, absolute)
    assert not ((found != 0) & (np.abs(found) < SMALLEST_NORMAL)).any()
