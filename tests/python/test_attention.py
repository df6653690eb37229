"""Attention's masked rows, NaNs and fourth output, against the spec's text in NumPy."""

import numpy as np
import pytest
from single_nodes import assert_gives, f32, i64, noise, one_node, save


def attention(q, k, v, bias):
    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    with np.errstate(invalid="ignore"):
        powers = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias)
        weights = powers / powers.sum(-1, keepdims=True)
    weights = np.where(np.isneginf(bias).all(-1, keepdims=True), 0, weights)
    return [(weights @ v).astype(q.dtype), weights.astype(q.dtype)]


@pytest.mark.parametrize("key_heads", [2, 4])
@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("outputs", [1, 4])
def test_only_a_fully_masked_row_is_zeros(outputs, kind, key_heads, opscope):
    q, k, v = noise(2, 4, 5, 8), noise(2, key_heads, 19, 8), noise(2, key_heads, 19, 3)
    q[0, :, 1:3, 0] = k[1, 0, 18, 0] = np.nan
    allowed = noise(4, 5, 19) > -1
    allowed[1:, 2] = allowed[:, 4] = False
    bias = np.where(allowed, 0, -np.inf).astype(np.float32)
    y, weights = attention(q, k, v, bias)
    assert np.isnan(y[0, :, 1]).all()
    assert not y[0, 1:, 2].any()
    mask = allowed if kind == "bool" else bias
    case = one_node("Attention", [q, k, v, mask], 23, outputs, qk_matmul_output_mode=3)
    assert_gives(opscope, *case, [y, k, v, weights][:outputs])


def test_padding_keeps_a_nan(opscope):
    q, k, v = noise(2, 1, 2, 4), noise(2, 1, 3, 4), noise(2, 1, 3, 5)
    q[:, 0, 0, 0] = np.nan
    bias = f32([0, 0, -np.inf], [-np.inf] * 3).reshape(2, 1, 1, 3)
    case = one_node("Attention", [q, k, v, None, None, None, i64(2, 0)], 24)
    assert_gives(opscope, *case, attention(q, k, v, bias)[:1])


def test_check_sees_a_nan_through_an_open_mask(opscope):
    q, k, mask = noise(1, 1, 2, 4), noise(1, 1, 3, 4), np.ones((2, 3), bool)
    mask_with_closed_row = mask & np.array([[True], [False]])
    opscope("check", *save(opscope, *one_node("Attention", [q, k, k, mask_with_closed_row], 23)))
    q[0, 0, 0, 0] = np.nan
    opscope("check", *save(opscope, *one_node("Attention", [q, k, k, mask], 23)), code=1)


def test_a_mask_leaves_the_products_fused(opscope):
    q, k = noise(1, 2, 5, 8), noise(1, 2, 7, 8)
    files = save(opscope, *one_node("Attention", [q, k, k, noise(5, 7)], 23))
    plan = opscope("inspect", files[0], "--plan", "--format", "json").stdout
    assert "highway.attention" in plan


@pytest.mark.parametrize("mode", range(4))
def test_fourth_output_with_a_cap(mode, opscope):
    q, k, bias = f32([[[2]]]), f32([[[1], [3]]]), f32([0.5, -1])
    raw = f32([[[2, 6]]])
    capped = 2 * np.tanh(raw / 2)
    weights = np.exp(capped + bias) / np.exp(capped + bias).sum()
    case = one_node("Attention", [q, k, k, bias], 23, 4, softcap=2.0, qk_matmul_output_mode=mode)
    assert_gives(opscope, *case, [weights @ k, k, k, [raw, capped, capped + bias, weights][mode]])
