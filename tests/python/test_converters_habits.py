"""What converters write, and ONNX Runtime accepts, at the edges of the spec."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_text import assert_same, ours, theirs, write_model

LOOP = """g (float[2] x) => (float[2] y, int64[3,1] trips) {
  n = Constant<value=int64 {3}>() go = Constant<value=bool[1] {1}>()
  y, trips = Loop(n, go, x) <body = b (int64[1] i, bool[1] c, float[2] v)
      => (bool[1] d, float[2] w, int64[1] j) { d = Identity(c) w = Add(v, v) j = Identity(i) }>
}"""
POOL = 'MaxPool<auto_pad="VALID", ceil_mode=1, kernel_shape=[2], strides=[2]>'


@pytest.mark.parametrize(
    ("text", "opset", "x"),
    [
        (LOOP, 18, [1, 2]),
        (f"g (float[1,1,5] x) => (float[1,1,n] y) {{ y = {POOL}(x) }}", 18, [[[1, 2, 3, 4, 5]]]),
        ("g (float[3] x) => (float[3] y) { y = Clip(x) }", 18, [np.inf, -np.inf, 1]),
        ("g (float[1,0] x) => (float[1,1] y) { y = ReduceMean<axes=[1]>(x) }", 13, [[]]),
    ],
)
def test_a_form_gives_what_onnx_runtime_gives(opscope, text, opset, x):
    write_model(opscope, text, opset)
    feed = {"x": np.array(x, "float32")}
    assert_same(ours(opscope, feed), theirs(opscope, feed))


def test_an_old_dropouts_mask_has_its_inputs_dtype(opscope):
    write_model(opscope, "g (float[2] x) => (float[2] y, float[2] m) { y, m = Dropout(x) }", 9)
    assert ours(opscope, {"x": np.ones(2, "float32")})["m"].dtype == "float32"


def test_a_tools_own_attribute_is_passed_over(opscope):
    model = write_model(opscope, "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].attribute.append(helper.make_attribute("__note", 1))
    write_model(opscope, model)
    assert ours(opscope, {"x": np.ones(2, "float32")})["y"].tolist() == [-1, -1]


@pytest.mark.parametrize("second", [2, 3])
def test_a_weight_may_be_given_twice_with_one_value(opscope, second):
    model = write_model(opscope, "g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    for value in (2, second):
        model.graph.initializer.append(numpy_helper.from_array(np.float32([value]), "w"))
    write_model(opscope, model)
    if second == 2:
        assert ours(opscope, {"x": np.ones(1, "float32")})["y"].tolist() == [3]
    else:
        assert "'w' is given twice" in opscope.error("run", "m.onnx")
