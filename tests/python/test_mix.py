"""`mix`, judged by ONNX's checker and by ONNX Runtime on the files that it writes."""

import json

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx_text import write_model
from onnxruntime.quantization import matmul_nbits_quantizer
from servers import HAS_GRPC, serving
from test_quantized import FORMS, X, network, quantize


def save_samples(opscope, shape, count=8):
    (opscope.folder / "data").mkdir()
    random = np.random.default_rng(2)
    samples = [{"x": random.uniform(-1.3, 1.3, shape).astype(np.float32)} for _ in range(count)]
    for index, sample in enumerate(samples):
        np.savez(opscope.folder / f"data/{index}.npz", **sample)
    return samples


def sqnr_db(opscope, name, samples, load=onnxruntime.InferenceSession):
    ours, theirs = (
        np.array([session.run(None, each)[0] for each in samples], float)
        for session in (load(str(opscope.folder / x)) for x in (name, "float.onnx"))
    )
    return 10 * np.log10(np.sum(theirs**2) / np.sum((ours - theirs) ** 2))


def mix(opscope, to, goal, *more):
    words = ("--to", to, "--data", "data", "--min-sqnr", goal, "-o", "mixed.onnx", *more)
    report = opscope.json("mix", "float.onnx", *words)
    onnx.checker.check_model(opscope.folder / "mixed.onnx", full_check=True)
    return report, onnx.load(opscope.folder / "mixed.onnx")


def perceptron(opscope, change=lambda weights: None, opset=18):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : {opset}]>
        net (float[rows, 64] x) => (float[rows, 64] y) {{
          [first] a = MatMul(x, w0)  [relu] b = Relu(a)
          [second] c = MatMul(b, w1)  [norm] d = LpNormalization(c)
          [third] e = MatMul(d, w2)  [tanh] y = Tanh(e)
        }}""")
    weights = np.random.default_rng(0).normal(0, 0.125, (3, 64, 64)).astype(np.float32)
    change(weights)
    model.graph.initializer.extend(
        numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights)
    )
    return write_model(opscope, model, name="float.onnx")


@pytest.mark.parametrize("form", FORMS)
def test_the_harmful_layer_is_restored_in_every_form(opscope, form):
    quantize(opscope, form, outlier=True)
    samples = save_samples(opscope, X.shape)
    report, _ = mix(opscope, "int8.onnx", 15)
    assert [row["node"] for row in report["restored"]] == ["conv2"] == report["nodes_to_exclude"]
    assert report["low_sqnr_db"] == pytest.approx(sqnr_db(opscope, "int8.onnx", samples), abs=0.3)
    assert report["low_sqnr_db"] < 10

    # With its optimiser on, which quantizes a float Conv that it finds between conversions.
    assert report["sqnr_db"] == pytest.approx(sqnr_db(opscope, "mixed.onnx", samples), abs=0.3)
    held_out = sqnr_db(opscope, "mixed.onnx", samples[3::4])
    assert report["held_out_sqnr_db"] == pytest.approx(held_out, abs=0.3)
    assert min(report["sqnr_db"], held_out) >= 15
    first, last = report["curve"]
    assert report["restored"][0]["gain_db"] == pytest.approx(last["sqnr_db"] - first["sqnr_db"])
    assert last["latency_us"] > first["latency_us"]


@pytest.mark.parametrize("gain", [1, 2, 3])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_no_conversions_are_left_between_restored_nodes(opscope, form, gain):
    quantize(opscope, form)
    samples = save_samples(opscope, X.shape)
    goal = sqnr_db(opscope, "int8.onnx", samples) + gain
    report, model = mix(opscope, "int8.onnx", goal)
    assert sqnr_db(opscope, "mixed.onnx", samples) >= goal - 0.3
    assert 0 < report["low_share"] < 1
    makers = {name: node for node in model.graph.node for name in node.output}

    def source(name):
        passes = ("QuantizeLinear", "DequantizeLinear", "Sum")
        node = makers.get(name)
        return source(node.input[0]) if node and node.op_type in passes else node

    restored = set(report["nodes_to_exclude"])
    assert restored <= {node.name for node in model.graph.node}
    for node in (each for each in model.graph.node if each.name in restored):
        for name in node.input:
            assert (
                not source(name)
                or source(name).name not in restored
                or source(name) == makers[name]
            )


def test_a_goal_that_is_met_already_restores_nothing(opscope):
    quantize(opscope, "QDQ")
    samples = save_samples(opscope, X.shape)
    report, _ = mix(opscope, "int8.onnx", 10)
    assert (report["restored"], report["low_share"]) == ([], 1)
    assert sqnr_db(opscope, "mixed.onnx", samples) == sqnr_db(opscope, "int8.onnx", samples)


def test_a_goal_out_of_reach_writes_nothing(opscope):
    quantize(opscope, "dynamic")
    save_samples(opscope, X.shape)
    words = ("float.onnx", "--to", "int8.onnx", "--data", "data", "-o", "mixed.onnx")
    assert "90 dB is out of reach" in opscope("mix", *words, "--min-sqnr", 90, code=1).stdout
    assert not (opscope.folder / "mixed.onnx").exists()


def test_weights_in_blocks_are_restored(opscope):
    def spoil(weights):
        weights[0][:, 0] = 0  # So that the next row is multiplied by nothing but 0.
        weights[1][0] = 30

    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        perceptron(opscope, spoil), block_size=32
    )
    quantizer.process()
    onnx.save(quantizer.model.model, opscope.folder / "int4.onnx")
    samples = save_samples(opscope, (5, 64))
    report, model = mix(opscope, "int4.onnx", 14)
    assert [row["node"] for row in report["restored"]] == ["second"]
    assert [node.op_type for node in model.graph.node].count("MatMulNBits") == 2
    assert sqnr_db(opscope, "mixed.onnx", samples) >= 14 > sqnr_db(opscope, "int4.onnx", samples)


def test_what_overflows_float16_stays_in_float32(opscope):
    perceptron(opscope, lambda weights: np.multiply(weights[1], 1e5, out=weights[1]))
    samples = save_samples(opscope, (5, 64))
    report, model = mix(opscope, "fp16", 50)
    assert {row["node"]: row["reason"] for row in report["restored"]} == dict.fromkeys(
        ["second", "norm"], "overflow"
    )
    types = {each.name: each.data_type for each in model.graph.initializer}
    assert types == {"w0": TensorProto.FLOAT16, "w1": TensorProto.FLOAT, "w2": TensorProto.FLOAT16}
    assert report["low_share"] == pytest.approx(2 / 3, abs=0.02)
    assert sqnr_db(opscope, "mixed.onnx", samples, onnx.reference.ReferenceEvaluator) >= 50
    assert sqnr_db(opscope, "mixed.onnx", samples) >= 50


def test_what_underflows_float16_is_found_by_the_search(opscope):
    perceptron(opscope, lambda weights: np.multiply(weights[1], 1e-8, out=weights[1]))
    samples = save_samples(opscope, (5, 64))
    report, _ = mix(opscope, "fp16", 50)
    assert {row["node"] for row in report["restored"]} == {"second", "norm"}
    assert sqnr_db(opscope, "mixed.onnx", samples, onnx.reference.ReferenceEvaluator) >= 50


def test_bfloat16_keeps_to_what_the_opset_allows(opscope):
    perceptron(opscope)
    save_samples(opscope, (5, 64))
    report, model = mix(opscope, "bf16", 30)
    types = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {each.name: each.type.tensor_type.elem_type for each in types}
    assert (types["c"], types["d"]) == (TensorProto.BFLOAT16, TensorProto.FLOAT)
    assert 30 < report["sqnr_db"] < 55
    assert "CPU provider" in report["warnings"][0]
    perceptron(opscope, opset=12)
    assert "opset 13" in opscope.error("mix", "float.onnx", "--to", "bf16", "--data", "data")


@pytest.mark.parametrize("to", ["fp16", "int8.onnx"])
def test_names_metadata_and_external_weights_are_kept(opscope, to):
    quantize(opscope, "QDQ", outlier=True)
    original = network(outlier=True)
    original.doc_string, original.graph.doc_string = "A <net>", "Its graph"
    original.producer_name, original.domain, original.model_version = "maker", "org.example", 7
    original.graph.node[2].doc_string = original.graph.input[0].doc_string = "Mind this"
    onnx.helper.set_model_props(original, {"labels": "cat,dog"})
    onnx.save(original, opscope.folder / "float.onnx", save_as_external_data=True, location="w.bin")
    samples = save_samples(opscope, X.shape)
    _, model = mix(opscope, to, 20)
    for field in ("doc_string", "producer_name", "domain", "model_version", "metadata_props"):
        assert getattr(model, field) == getattr(original, field)
    for field in ("name", "doc_string", "input", "output"):
        assert getattr(model.graph, field) == getattr(original.graph, field)
    nodes = {node.name: node for node in model.graph.node}
    assert {"conv1", "conv2", "add", "pool", "conv3", "head"} <= set(nodes)
    assert nodes["conv2"].doc_string == "Mind this"
    stored = onnx.load(opscope.folder / "mixed.onnx", load_external_data=False).graph.initializer
    assert {each.external_data[0].value for each in stored if each.external_data} == {
        "mixed.onnx.data"
    }
    assert sqnr_db(opscope, "mixed.onnx", samples) >= 19.7


def test_functions_bodies_and_shape_arithmetic_survive(opscope):
    write_model(
        opscope,
        """net (float[1, 1, 4, 4] x)
            => (float[1, 1, 8, 8] y, float[1, 1, 4, 4] p, float[1, 1, 4, 4] x)
        <float[4, 4] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7.1},
         float[4] s = {1, 1, 2, 2}> {
          same = Identity(w)  p = local.Twice(x, same)
          sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()
          up = Greater(sum, zero)
          q = If(up) <then_branch = a () => (float[1, 1, 4, 4] r) { r = Add(p, w) },
                      else_branch = b () => (float[1, 1, 4, 4] t) { t = Neg(p) }>
          u = MatMul(q, w)  y = Resize(u, , s)
        }
        <domain: "local", opset_import: ["" : 18]>
        Twice (a, b) => (d) { c = MatMul(a, b)  d = Add(c, c) }""",
        name="float.onnx",
    )
    samples = save_samples(opscope, (1, 1, 4, 4))
    report, _ = mix(opscope, "fp16", 40)
    assert report["low_share"] == 1
    assert 40 < sqnr_db(opscope, "mixed.onnx", samples, onnx.reference.ReferenceEvaluator) < 90
    assert sqnr_db(opscope, "mixed.onnx", samples) > 40


def test_another_runtime_has_the_last_word(opscope):
    quantize(opscope, "QDQ", outlier=True)
    samples = save_samples(opscope, X.shape)
    report, _ = mix(opscope, "int8.onnx", 20, "--runtime", "onnxruntime")
    assert report["judge"] == "onnxruntime"
    assert report["sqnr_db"] == pytest.approx(sqnr_db(opscope, "mixed.onnx", samples), abs=1e-3)


@pytest.mark.skipif(not HAS_GRPC, reason="built without gRPC")
def test_another_machine_judges_and_pools(opscope):
    quantize(opscope, "dynamic", outlier=True)
    save_samples(opscope, X.shape, count=3)
    words = ("diff", "float.onnx", "--against", "bf16", "--data", "data")
    with serving(opscope.folder) as server:
        report, _ = mix(opscope, "int8.onnx", 20, "--remote", server.address)
        there = opscope.json(*words, "--remote", server.address)
    assert report["nodes_to_exclude"] == ["conv2"]
    assert there["tensors"] == opscope.json(*words)["tensors"]


def test_python_has_it_too(opscope, package):
    quantize(opscope, "dynamic", outlier=True)
    save_samples(opscope, X.shape)
    original = package.Model.load(opscope.folder / "float.onnx")
    report = package.mix(
        original, opscope.folder / "int8.onnx", opscope.folder / "data", 20, threads=1
    )
    assert (report.reached, report.restored[0].node, report.output) == (True, "conv2", "")
    assert package.MixReport.from_json(report.to_json()).to_csv() == report.to_csv()
    assert json.loads(report.to_json())["data"]["samples"] == 8


@pytest.mark.parametrize(
    ("model", "to", "output", "message"),
    [
        ("float.onnx", "int8", "m.onnx", "expected fp16, bf16 or the file of a quantized model"),
        ("float.onnx", "float.onnx", "m.onnx", "found nothing quantized in it"),
        ("int8.onnx", "fp16", "m.onnx", "expected the float original"),
        ("float.onnx", "other.onnx", "m.onnx", "expected the original's inputs ('x' float32)"),
        ("float.onnx", "fp16", "m.json", "m.json"),
        ("float.onnx", "int8.onnx", "int8.onnx", "int8.onnx"),
    ],
)
def test_mistakes_are_named(opscope, model, to, output, message):
    before = quantize(opscope, "dynamic").read_bytes()
    write_model(opscope, "g (float[2] a) => (float[2] y) { y = Relu(a) }", name="other.onnx")
    save_samples(opscope, X.shape)
    assert message in opscope.error("mix", model, "--to", to, "--data", "data", "-o", output)
    assert (opscope.folder / "int8.onnx").read_bytes() == before
