"""The ops that resample, against ONNX Runtime, which is what users compare with."""

import itertools

import numpy as np
import pytest
from onnx import helper
from single_nodes import assert_gives, assert_like_peer, f32, i64, model_of, noise, one_node

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
MODES = [
    *(
        {"nearest_mode": way}
        for way in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
]
SCALES = [
    0.1,
    0.2,
    0.3,
    1 / 3,
    0.4,
    0.5,
    0.6,
    2 / 3,
    0.7,
    0.9,
    1.1,
    1.2,
    4 / 3,
    1.5,
    1.7,
    2,
    3,
    3.3,
]


def test_corners_align_when_the_scale_does_not_divide(opscope):
    way = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    case = one_node("Resize", [f32(0, 1, 2, 3, 4), None, f32(0.5)], 19, **way)
    assert_gives(opscope, *case, [f32(0, 4)])


def test_a_fifth_takes_every_fifth_element(opscope):
    way = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    case = one_node("Resize", [f32(*range(15)), None, f32(0.2)], 19, **way)
    assert_gives(opscope, *case, [f32(0, 5, 10)])


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_every_mode_at_odd_scales_and_sizes(mapping, opscope):
    random = np.random.default_rng(1)
    inputs = {"a": noise(1, 2, 15, 10), "b": noise(1, 1, 14, 21)}
    weights = {"roi": f32(0, 0, 0.1, -0.2, 1, 1, 1, 0.9)}
    nodes = []
    for mode, x, i in itertools.product(MODES, inputs, range(12)):
        name = f"y{len(nodes)}"
        shape = inputs[x].shape
        sizes = [random.choice([n for n in range(1, 36) if n != old]) for old in shape[2:]]
        weights[f"{name}_by"] = (
            i64(*shape[:2], *sizes) if i % 2 else f32(1, 1, *random.choice(SCALES, 2))
        )
        names = [x, "roi", *[""] * (i % 2), f"{name}_by"]
        way = {"coordinate_transformation_mode": mapping, "extrapolation_value": 9.0, **mode}
        nodes.append(helper.make_node("Resize", names, [name], **way))
    assert_like_peer(opscope, model_of(nodes, inputs, 19, weights=weights), inputs, 1e-4)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_forms(op, opset, opscope):
    inputs = {"x": noise(1, 2, 15, 10)}
    scales = [scale for scale in SCALES if scale > 1 or op == "Resize"]
    weights = {f"by {scale}": f32(1, 1, scale, scale) for scale in scales}
    nodes = [
        helper.make_node(op, ["x", by], [f"{mode} {by}"], mode=mode)
        for mode, by in itertools.product(("nearest", "linear"), weights)
    ]
    assert_like_peer(opscope, model_of(nodes, inputs, opset, weights=weights), inputs, 1e-4)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy, opscope):
    inputs = {"x": noise(1, 1, 6, 15)}
    weights = {f"{h}x{w}": i64(h, w) for h in range(2, 14) for w in (5, 7, 20, 33)}
    way = {"axes": [2, 3], "keep_aspect_ratio_policy": policy}
    nodes = [helper.make_node("Resize", ["x", "", "", to], [f"y{to}"], **way) for to in weights]
    assert_like_peer(opscope, model_of(nodes, inputs, 19, weights=weights), inputs)


@pytest.mark.parametrize("scales", [(1, 1.2), (2, 1.2)])
def test_an_axis_that_keeps_its_size(scales, opscope):
    case = one_node("Resize", [noise(2, 4), None, f32(*scales)], 19, mode="linear")
    assert_like_peer(opscope, *case)


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers(dtype, antialias, opscope):
    values = [np.array([[0, 255, 8, 100]], dtype), None, None, i64(1, 8)]
    assert_like_peer(opscope, *one_node("Resize", values, 19, mode="linear", antialias=antialias))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_ties_in_nearest_grid_samples(padding, corners, opscope):
    line = f32(*range(-25, 26)) / 10
    grid = np.stack(np.meshgrid(line, line), -1)[None]
    way = {"mode": "nearest", "padding_mode": padding, "align_corners": corners}
    assert_like_peer(opscope, *one_node("GridSample", [noise(1, 1, 5, 6), grid], 20, **way))


def test_regions_whose_bins_have_whole_sizes(opscope):
    regions = f32(*([0, 5, 10 * n, 5 + 5 * n] for n in range(1, 5)))
    values = [noise(1, 1, 9, 9), regions, i64(0, 0, 0, 0)]
    assert_like_peer(opscope, *one_node("RoiAlign", values, 10, spatial_scale=0.2))
