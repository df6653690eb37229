"""64-bit integers that a double cannot hold, against Python's own arithmetic."""

import numpy as np
import pytest
from single_nodes import assert_gives, f32, i64, one_node

BIG = 2**53 + 1
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def u64(*values):
    return np.array(values, np.uint64)


@pytest.mark.parametrize(
    "bounds",
    [
        (BIG, BIG + 3, 1),
        (BIG + 3, BIG, -1),
        (BIG, BIG + 1, 1),
        (BIG, BIG, 1),
        (BIG + 1, BIG, 1),
        (0, 2 * BIG + 1, BIG),
        (LOWEST, HIGHEST, 2**62),
        (HIGHEST, LOWEST, LOWEST),
    ],
)
def test_range(bounds, opscope):
    assert_gives(opscope, *one_node("Range", list(i64(*bounds)), 11), [i64(*range(*bounds))])


PAIR = i64(BIG - 1, BIG)
CASES = [
    ("Clip", [i64(0, HIGHEST), np.int64(BIG), np.int64(BIG + 2)], {}, i64(BIG, BIG + 2)),
    ("Clip", [i64(LOWEST, HIGHEST)], {}, i64(LOWEST, HIGHEST)),
    ("Max", [PAIR, PAIR[::-1]], {}, i64(BIG, BIG)),
    ("Min", [u64(2**64 - 1), u64(2**64 - 2)], {}, u64(2**64 - 2)),
    ("Mod", [i64(BIG, -BIG), i64(10)], {}, i64(BIG % 10, -BIG % 10)),
    ("Mod", [i64(-BIG), i64(10)], {"fmod": 1}, i64(-(BIG % 10))),
    ("Div", [i64(3 * BIG), i64(3)], {}, i64(BIG)),
    ("Pow", [i64(3, -1, -1), i64(39, BIG, -BIG)], {}, i64(3**39, -1, -1)),
    ("Pow", [i64(3, BIG, 9), f32(39, 1, 0.5)], {}, i64(3**39, BIG, 3)),
    ("Pow", [f32(-1), i64(BIG)], {}, f32(-1)),
    ("Shrink", [i64(BIG, -BIG, 0)], {"bias": 2.0}, i64(BIG - 2, 2 - BIG, 0)),
    ("Abs", [i64(-BIG)], {}, i64(BIG)),
    ("Equal", [PAIR, i64(BIG)], {}, np.array([False, True])),
    ("Less", [PAIR, i64(BIG)], {}, np.array([True, False])),
    ("Cast", [u64(BIG)], {"to": 7}, i64(BIG)),
    ("Cast", [i64(2**60 + 2**36 + 1)], {"to": 1}, f32(2**60 + 2**37)),
    ("CumSum", [i64(BIG, 2), np.int64(0)], {}, i64(BIG, BIG + 2)),
    ("ReduceSum", [i64(BIG, 2)], {}, i64(BIG + 2)),
    ("ReduceProd", [i64(BIG, 3)], {}, i64(3 * BIG)),
    ("ReduceMax", [PAIR], {}, i64(BIG)),
    ("ReduceL1", [i64(-BIG, 2)], {}, i64(BIG + 2)),
    ("ReduceL2", [i64(3 * 2**40, 4 * 2**40)], {}, i64(5 * 2**40)),
    ("ReduceMean", [i64(BIG, BIG, BIG)], {}, i64(BIG)),
    ("ReduceMean", [i64(HIGHEST, HIGHEST - 2)], {}, i64(HIGHEST - 1)),
    ("ArgMax", [PAIR], {}, i64(1)),
    ("TopK", [PAIR, i64(1)], {}, i64(BIG)),
    ("Unique", [PAIR], {}, PAIR),
    ("Pad", [i64(1), i64(1, 0), np.int64(BIG)], {}, i64(BIG, 1)),
    ("OneHot", [np.int64(1), np.int64(2), PAIR], {}, PAIR),
    ("MatMul", [i64([BIG, 1]), i64([1], [2])], {}, i64([BIG + 2])),
    ("Gemm", [i64([BIG]), i64([1]), i64([1])], {"alpha": 3.0, "beta": -2.0}, i64([3 * BIG - 2])),
    ("Einsum", [i64(BIG, 1), i64(1, 2)], {"equation": "i,i->"}, np.int64(BIG + 2)),
    ("Resize", [PAIR, None, f32(2)], {}, PAIR.repeat(2)),
    ("GridSample", [i64([[[BIG]]]), f32([[[0, 0]]])], {"mode": "nearest"}, i64([[[BIG]]])),
    ("Col2Im", [i64([[BIG]]), i64(1, 1), i64(1, 1)], {}, i64([[[BIG]]])),
    ("ScatterElements", [i64(BIG), i64(0), i64(2)], {"reduction": "add"}, i64(BIG + 2)),
    ("ScatterND", [i64(-HIGHEST), i64([0]), i64(LOWEST)], {"reduction": "mean"}, i64(LOWEST)),
]


@pytest.mark.parametrize(("op", "values", "attributes", "expected"), CASES)
def test_exact(op, values, attributes, expected, opscope):
    assert_gives(opscope, *one_node(op, values, 29, **attributes), [np.asarray(expected)], 0)
