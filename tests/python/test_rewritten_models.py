"""Random models, as ONNX Runtime's quantizer, optimiser and float16 converter rewrite them.

OPSCOPE_RANDOM_MODELS sets how many go through each tool.
"""

import copy
import functools
import os

import numpy as np
import onnx
import pytest
from onnx_tools import LEVELS, declared, run_command, session
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16
from random_models import RandomModel

SEEDS = range(int(os.environ.get("OPSCOPE_RANDOM_MODELS", "6")))
random_model = functools.cache(RandomModel)


def optimized(opscope, model, level):
    session(model, level, save_as=opscope.folder / "optimized.onnx")
    return onnx.load(opscope.folder / "optimized.onnx")


def assert_near(opscope, model, inputs, tolerance):
    """Integers are within a level, and floats within `tolerance` of the tensor's largest value."""
    expected = session(model).run(None, inputs)
    found = run_command(opscope, model, inputs)
    for output, ours, theirs in zip(model.graph.output, found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), output.name
        limit = tolerance * max(np.abs(theirs).max(), 0.1) if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(ours.astype(float), theirs, 0, limit, err_msg=output.name)


def cut_at_roundings(model, inputs):
    """A tie may round either way, and later layers amplify that. So each tensor that a node has
    rounded, or is about to, becomes an output, and its readers get ONNX Runtime's value instead.
    The patterns between roundings stay whole, and so do views of the integers.
    """
    model = copy.deepcopy(model)
    graph = model.graph
    rounding = ("QuantizeLinear", "QLinear", "QGemm")
    names = {node.output[0] for node in graph.node if node.op_type.startswith(rounding)}
    names |= {node.input[0] for node in graph.node if node.op_type.startswith("DynamicQuantize")}
    names = sorted(names - inputs.keys())
    present = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
    values = session(model).run(names, inputs) if names else []
    given = {f"given_{name}": value for name, value in zip(names, values, strict=True)}
    graph.input.extend(declared(name, value) for name, value in given.items())
    for node in graph.node:
        node.input[:] = [f"given_{name}" if name in names else name for name in node.input]
    return model, inputs | given


def quantized(opscope, source, form, seed):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    random, path = np.random.default_rng(seed), opscope.folder / "quantized.onnx"
    unsigned, signed = QuantType.QUInt8, QuantType.QInt8
    pairs = [(unsigned, unsigned), (unsigned, signed), (signed, signed)]
    activations, weights = pick(*pairs, *[(QuantType.QUInt16, signed)] * (form == "QDQ"))
    # With all 8 bits of signed weights, ONNX Runtime's sums saturate on some CPUs. It signs some
    # weights whatever it is asked for.
    options = {
        "weight_type": weights,
        "per_channel": pick(False, True),
        "reduce_range": True,
    }
    model = copy.deepcopy(source.model)
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, **options)
    else:
        batches = iter([source.inputs])
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        extra = {"ActivationSymmetric": pick(False, True), "WeightSymmetric": weights == signed}
        quantization.quantize_static(
            model,
            path,
            reader,
            QuantFormat[form],
            activation_type=activations,
            extra_options=extra,
            **options,
        )
    return onnx.load(path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_and_then_optimized(opscope, form, seed):
    source = random_model(seed)
    try:
        model = quantized(opscope, source, form, seed)
        session(model).run(None, source.inputs)
    except (ValueError, IndexError, RuntimeError, Fail) as error:
        pytest.skip(f"ONNX Runtime fails on its own: {error}")
    for each in (model, optimized(opscope, model, LEVELS.ORT_ENABLE_ALL)):
        ops = {node.op_type for node in each.graph.node}
        if "MatMulNBits" in ops:  # The optimiser's form of some products, which we refuse.
            continue
        # An LSTM rounds its state inside the node, where no cut can be made.
        has_state = "DynamicQuantizeLSTM" in ops
        assert_near(opscope, *cut_at_roundings(each, source.inputs), 2e-2 if has_state else 1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_optimized(opscope, level, seed):
    source = random_model(seed)
    model = optimized(opscope, source.model, getattr(LEVELS, f"ORT_ENABLE_{level}"))
    assert_near(opscope, model, source.inputs, 1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_optimized_and_then_converted_to_float16(opscope, seed):
    source = random_model(seed)
    model = optimized(opscope, source.model, LEVELS.ORT_ENABLE_EXTENDED)
    assert_near(opscope, convert_float_to_float16(model, keep_io_types=True), source.inputs, 2e-2)
