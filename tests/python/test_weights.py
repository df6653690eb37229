"""Weights are kept once, in their own format, and worked on before the run."""

import json
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
from conftest import BIN
from onnx import numpy_helper
from onnx_text import ours, write_model

measures_memory = pytest.mark.skipif(
    BIN.parent.name == "sanitize", reason="a sanitizer keeps memory that has been freed"
)
PEAK = """
import re, sys, numpy as np, opscope
executor = opscope.GraphExecutor(opscope.Model.load(sys.argv[1]), threads=1)
for shape in eval(sys.argv[3]):
    executor.set_input("x", np.ones(shape, sys.argv[2]))
    executor.run()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def save(opscope, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    write_model(opscope, model)


def peak_mib(opscope, dtype, shapes):
    command = [sys.executable, "-c", PEAK, opscope.folder / "m.onnx", dtype, repr(shapes)]
    return int(subprocess.check_output(command)) / 1024


def steps_of(opscope, *options):
    return opscope.json("inspect", "m.onnx", "--plan", *options)["steps"]


@measures_memory
@pytest.mark.parametrize(
    ("op", "shape", "weights", "saved"),
    [("MatMul", [1, 2048], [2048, 2048], 12), ("Conv", [1, 2048, 1, 1], [2048, 2048, 1, 1], 0)],
)
def test_float16_needs_no_more_memory_than_float32(opscope, op, shape, weights, saved):
    peaks = []
    for name, dtype in [("float16", "float16"), ("float", "float32")]:
        text = f"({name}{shape} x) => ({name}{shape} y) {{ a = {op}(x, v) y = {op}(a, w) }}"
        save(opscope, text, v=np.zeros(weights, dtype), w=np.zeros(weights, dtype))
        peaks.append(peak_mib(opscope, dtype, [shape]))
    assert peaks[0] <= peaks[1] - saved


@measures_memory
@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("float16", "float16")])
def test_shapes_share_a_composites_weight(opscope, name, dtype):
    node = 'y = Einsum<equation="bsk,hkd->bshd">(x, w)'
    text = f"({name}[1,s,512] x) => ({name}[1,s,8,256] y) {{ {node} }}"
    save(opscope, text, w=np.ones([8, 512, 256], dtype))  # 4 MiB as float32
    one = peak_mib(opscope, dtype, [[1, 8, 512]])
    assert peak_mib(opscope, dtype, [[1, n, 512] for n in range(1, 9)]) < one + 4


@pytest.mark.parametrize(
    ("level", "block", "options"), [("int8", 4, []), ("int16", 0, []), ("int8", 0, ["--no-fuse"])]
)
def test_weights_that_no_fusion_takes_are_dequantized_once(opscope, level, block, options):
    random = np.random.default_rng(0)
    w = random.integers(-9, 9, (8, 200)).astype("int8")
    scales = 2.0 ** random.integers(-2, 2, (2, 200) if block else ()).astype("float32")
    x = random.integers(-9, 9, (3, 8)).astype(level)
    nodes = f"""a = DequantizeLinear(x, half) b = DequantizeLinear<axis=0, block_size={block}>(w, s)
        y = MatMul(a, b)"""
    text = f"({level}[3,8] x) => (float[3,200] y) {{ {nodes} }}"
    save(opscope, text, w=w, s=np.asarray(scales), half=np.array(0.5, "float32"))
    product = steps_of(opscope, *options)[-1]
    assert (product["op"], product["inputs"][1]["layout"]) == ("MatMul", "packed")
    expected = (x * 0.5) @ (w * (np.repeat(scales, block, 0) if block else scales))
    np.testing.assert_array_equal(ours(opscope, {"x": x})["y"], expected)


def test_a_float16_conv_follows_the_tuning_file(opscope):
    text = "(float16[1,16,12,12] x) => (float16[1,16,10,10] y) { y = Conv(x, w) }"
    save(opscope, text, w=np.ones([16, 16, 3, 3], "float16"))
    opscope("tune", "m.onnx", "-o", "t.json")
    path = opscope.folder / "t.json"
    tuned = json.loads(path.read_text())
    for kernel in ("highway.conv", "highway.winograd2", "highway.winograd4"):
        (choice,) = tuned["choices"]
        choice["kernel"] = kernel
        path.write_text(json.dumps(tuned))
        (conv,) = (step for step in steps_of(opscope, "--tuning", path) if step["op"] == "Conv")
        assert conv["kernel"] == f"{kernel}/in float32"


def test_conversions_between_steps_cancel_but_every_result_is_still_rounded(opscope):
    nodes = "a = Add(x, one) b = Sub(a, x) y = Cast<to=1>(b) z = Mul(a, a)"
    save(
        opscope, f"(float16[2] x) => (float[2] y, float16[2] z) {{ {nodes} }}", one=np.float16([1])
    )
    conversions = [step["name"] for step in steps_of(opscope) if step["op"] in ("Convert", "Cast")]
    assert conversions == ["convert:x", "convert:z"]
    results = ours(opscope, {"x": np.float16([2048, 1])})
    assert results["y"].tolist() == [0, 1]  # 2049 is a tie, and rounds to 2048.
    assert results["z"].tolist() == [np.inf, 4]


def test_float16_keeps_its_fusions(opscope):
    nodes = "p = MatMul(x, w) b = Add(p, bias) y = Relu(b)"
    text = f"(float16[1,2] x) => (float16[1,2] y) {{ {nodes} }}"
    save(opscope, text, w=np.float16([[1, 2], [3, 4]]), bias=np.float16([0.5, -9]))
    assert ["MatMul", "Add", "Relu"] in [step["ops"] for step in steps_of(opscope)]
    assert ours(opscope, {"x": np.float16([[1, 1]])})["y"].tolist() == [[4.5, 0]]
