"""What diff must let pass, what it must still find there, and whom it blames."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization


def save(opscope, text, name="m.onnx", opset=17, **weights):
    """A node has the name of its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, opscope.folder / name)
    return name


def with_constant(opscope, text, value, name="m.onnx"):
    """The text's first node is a Constant, which gets this value."""
    model = onnx.load(opscope.folder / save(opscope, text, name))
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.asarray(value)))
    onnx.save(model, opscope.folder / name)
    return name


def store(opscope, name, **tensors):
    np.savez(opscope.folder / name, **tensors)
    return name


def from_onnx_runtime(opscope, name="m.onnx"):
    """Every tensor, on the inputs in in.npz."""
    model = onnx.load(opscope.folder / name)
    names = [output for node in model.graph.node for output in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=each) for each in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    values = session.run(names, dict(np.load(opscope.folder / "in.npz")))
    return dict(zip(names, values, strict=True))


def diff(opscope, *arguments, model="m.onnx", code=0):
    done = opscope("diff", model, "-i", "in.npz", *arguments, "--format", "json", code=code)
    report = json.loads(done.stdout)
    return report | {"rows": {row["name"]: row for row in report["tensors"]}}


def blamed(opscope, *arguments, **options):
    return diff(opscope, *arguments, code=1, **options)["first_divergence"]["node"]


def against(opscope, tensors, **changes):
    return "--against", store(opscope, "theirs.npz", **(tensors | changes))


def floats(*values):
    return np.array(values, np.float32)


CHAIN = "(float[2] x) => (float[2] y) { a = Neg(x) b = Abs(a) y = Add(b, b) }"


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ("y=Out", "the reference has no tensor 'Out'; did you mean 'out'?"),
        ("Y=out", "the model has no tensor 'Y'"),
        ("enc/*=*", "the model has no tensor 'enc/*'"),
        ("*=ort/*", "the reference has no tensor 'ort/a'"),
        ("*=out", "a * on both sides"),
        ("x=input", "the reference has no tensor 'input'"),
    ],
)
def test_a_rename_that_pairs_nothing_is_an_error(opscope, rename, message):
    save(opscope, CHAIN)
    save(opscope, CHAIN.replace(" y", " out"), "other.onnx")
    store(opscope, "in.npz", x=floats(1, 2))
    store(opscope, "theirs.npz", a=floats(-1, -2), out=floats(9, 9))
    for other in ("theirs.npz", "other.onnx"):
        assert message in opscope.error("diff", "m.onnx", "--against", other, "--map", rename)
    assert blamed(opscope, "--against", "theirs.npz", "--map", "y=out") == "y"


def test_a_comparison_of_nothing_is_an_error(opscope):
    save(opscope, "(float[2] x) => (float[2] y) { c = Constant<value_float=2.0>() y = Mul(x, c) }")
    only_constant = against(opscope, {"c": np.float32(2), "out": floats(0, 0)})
    assert "no tensor matched but constants" in opscope.error("diff", "m.onnx", *only_constant)
    assert "ignores all" in opscope.error("diff", "m.onnx", "--ignore", "*")
    assert "'z*'" in opscope.error("diff", "m.onnx", "--ignore", "z*")
    assert "one name for 'y'" in opscope.error("diff", "m.onnx", "--map", "y=c", "--map", "y=y")
    assert "no --map" in opscope.error("diff", "m.onnx", "--sensitivity", "--map", "y=y")


def test_an_ignored_node_excuses_what_it_causes_and_nothing_else(opscope):
    save(opscope, CHAIN)
    store(opscope, "in.npz", x=floats(1, 2))
    theirs = {"a": floats(5, 6), "b": floats(5, 6), "y": floats(10, 12)}
    assert blamed(opscope, *against(opscope, theirs)) == "a"
    report = diff(opscope, *against(opscope, theirs), "--ignore", "a")
    assert [row["verdict"] for row in report["tensors"]] == ["excused"] * 3
    assert blamed(opscope, *against(opscope, theirs, y=floats(10, 13)), "--ignore", "a") == "y"
    report = diff(opscope, *against(opscope, {"y": floats(10, 12)}), "--ignore", "a")
    assert "cannot be judged" in report["rows"]["y"]["note"]


def test_a_reference_of_outputs_leaves_the_source_unknown(opscope):
    save(opscope, CHAIN)
    store(opscope, "in.npz", x=floats(1, 2))
    wrong = against(opscope, {"y": floats(2, 5)})
    report = diff(opscope, *wrong, code=1)
    assert (report["rows"]["y"]["verdict"], report["rows"]["y"]["own"]) == ("unknown", None)
    assert report["first_divergence"]["suspects"] == ["a", "b", "y"]
    text = " ".join(opscope("diff", "m.onnx", "-i", "in.npz", *wrong, code=1).stdout.split())
    assert "source unknown" in text
    assert "--against onnxruntime" in text
    assert "own error" not in text

    report = diff(opscope, *against(opscope, {"a": floats(-1, -2), "y": floats(2, 5)}), code=1)
    assert report["first_divergence"]["suspects"] == ["b", "y"]
    report = diff(opscope, *against(opscope, {"b": floats(1, 2), "y": floats(2, 5)}), code=1)
    assert (report["rows"]["y"]["verdict"], report["first_divergence"]["suspects"]) == (
        "differs",
        [],
    )
    report = diff(opscope, *against(opscope, {"b": floats(1, 2)}))
    assert report["outputs"] == [{"name": "y", "verdict": "", "error": None}]
    assert "none of the model's outputs" in report["warnings"][0]


TYPES = {"float16": 10, "float32": 1, "float64": 11}


def masking(opscope, dtype, fill, name, op="Add"):
    kind = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    text = f"""(int64[2] keep, {kind}[2] x) => ({kind}[2] y) {{ c = Constant<value=float {{0}}>()
        f = Cast<to={TYPES[dtype]}>(keep) m = Mul(f, c) y = {op}(x, m) }}"""
    return with_constant(opscope, text, np.array(fill, dtype), name)


@pytest.mark.parametrize("limit", ["min", "max"])
@pytest.mark.parametrize(
    "dtypes", [("float16", "float32"), ("float32", "float16"), ("float32", "float64")]
)
def test_each_dtypes_own_limit_is_the_same_mask(opscope, dtypes, limit):
    ours, theirs = (masking(opscope, d, getattr(np.finfo(d), limit), f"{d}.onnx") for d in dtypes)
    store(opscope, "in.npz", keep=np.array([0, 1]), x=np.array([3, 4], dtypes[0]))
    assert "masks" in diff(opscope, "--against", theirs, model=ours)["rows"]["m"]["note"]
    if dtypes[0] == "float32":
        for precision in ("fp16", "bf16"):
            diff(opscope, "--emulate", precision, "--against", "fp32", model=ours)

    # The mask must not widen the tolerance of the elements beside it.
    seen = from_onnx_runtime(opscope, ours)
    seen["y"][0] += 1
    assert blamed(opscope, *against(opscope, seen), model=ours) == "y"
    assert (
        blamed(opscope, "--against", masking(opscope, dtypes[1], -1, "w.onnx"), model=ours) == "c"
    )


def test_a_mask_that_a_converter_clamped_is_still_one(opscope):
    store(opscope, "in.npz", keep=np.array([0, 1]), x=np.array([3, 4], "float16"))
    ours = masking(opscope, "float16", -65504, "m.onnx")
    diff(opscope, "--against", masking(opscope, "float32", -1e9, "wide.onnx"), model=ours)


@pytest.mark.parametrize(
    "sides", [("--emulate", "fp16", "--against", "fp32"), ("--against", "fp16")]
)
def test_a_constant_that_underflows_is_judged_where_it_is_read(opscope, sides):
    text = """(float[2] x) => (float[2] y) { c = Constant<value=float {0}>() d = Identity(c)
        s = Add(x, d) y = Reciprocal(s) }"""
    with_constant(opscope, text, np.float32(1e-12))
    store(opscope, "in.npz", x=floats(1, 1))
    assert "too small for float16" in diff(opscope, *sides)["rows"]["c"]["note"]
    assert "Note on 'c'" in opscope("diff", "m.onnx", "-i", "in.npz", *sides).stdout
    store(opscope, "in.npz", x=floats(0, 0))
    assert blamed(opscope, *sides) == "s"
    with_constant(opscope, text, np.float32(1e6))
    assert blamed(opscope, *sides) == "c"


def quantize(opscope, x, form="QDQ", **options):
    batches = iter([{"x": x}])
    reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
    source, path = opscope.folder / "m.onnx", opscope.folder / "q.onnx"
    quantization.quantize_static(source, path, reader, quantization.QuantFormat[form], **options)
    store(opscope, "in.npz", x=x)
    return onnx.load(path)


def change_weight(opscope, model, name, change):
    (weight,) = (each for each in model.graph.initializer if each.name == name)
    value = numpy_helper.to_array(weight)
    weight.CopyFrom(numpy_helper.from_array(np.asarray(change(value), value.dtype), name))
    onnx.save(model, opscope.folder / "q.onnx")


@pytest.mark.parametrize("clamp", ["Relu(c)", "Clip(c, low, high)"])
@pytest.mark.parametrize("keep", ["QDQKeepRemovableActivations", "ActivationSymmetric"])
def test_what_a_kept_relu_cuts_off_is_not_compared(opscope, clamp, keep):
    random = np.random.default_rng(0)
    text = f"(float[1,3,6,6] x) => (float[1,4,6,6] y) {{ c = Conv(x, w, b) y = {clamp} }}"
    weights = {"w": random.normal(size=(4, 3, 1, 1)).astype("float32"), "b": floats(0, 1, -2, -20)}
    save(opscope, text, low=np.float32(0), high=np.float32(2), **weights)
    x = random.normal(size=(1, 3, 6, 6)).astype("float32")
    model = quantize(opscope, x, extra_options={keep: True})
    assert clamp[:4] in {node.op_type for node in model.graph.node}
    opscope("dump", "m.onnx", "-i", "in.npz", "-o", "dump")
    for ours, theirs in (("q.onnx", "m.onnx"), ("m.onnx", "q.onnx"), ("q.onnx", "dump")):
        rows = diff(opscope, "--against", theirs, model=ours)["tensors"]
        assert "Relu or a Clip" in next(row["note"] for row in rows if row["node"] == "c")
    change_weight(opscope, model, "w_scale", lambda scale: scale * 3)
    assert blamed(opscope, "--against", "m.onnx", model="q.onnx") == "c"


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("op", ["Conv", "Gemm"])
def test_sensitivity_ranks_a_bias_that_is_clipped_first(opscope, form, op):
    x, w = floats(1), floats(1, 1e-9)
    x, w = (x.reshape(1, 1, 1, 1), w.reshape(2, 1, 1, 1)) if op == "Conv" else (x[None], w[None])
    shapes = ("1,1,1,1", "1,2,1,1") if op == "Conv" else ("1,1", "1,2")
    text = f"(float[{shapes[0]}] x) => (float[{shapes[1]}] y) {{ y = {op}(x, w, b) }}"
    save(opscope, text, w=w, b=floats(0, 3))
    options = {"QDQDisableWeightAdjustForInt32Bias": True}
    model = quantize(opscope, x, form, per_channel=True, extra_options=options)
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    if abs(stored["b_quantized"][1] * stored["x_scale"] * stored["w_scale"][1]) > 1:
        # This quantizer widened the weight's scale to make room, as older ones did not.
        change_weight(opscope, model, "w_scale", lambda scale: [scale[0], 1e-9 / 127])
    first = diff(opscope, "--against", "q.onnx", "--sensitivity")["tensors"][0]
    assert (first["name"], first["kind"], first["node"]) == ("b", "bias", "y")
    assert first["harm"]["max_abs"] == pytest.approx(3, abs=0.01)


def test_sensitivity_gives_a_float_models_bias_32_bits(opscope):
    text = "(float[1,1] x) => (float[1,1] y) { y = Gemm(x, w, b) }"
    save(opscope, text, w=floats(1e-9)[None], b=floats(3))
    store(opscope, "in.npz", x=floats(1)[None])
    first = diff(opscope, "--sensitivity")["tensors"][0]
    assert first["name"] == "b"
    assert first["harm"]["ours"] == pytest.approx(2**31 * 1e-9 / 127 / 255, rel=1e-3)


@pytest.mark.parametrize(
    ("draw", "spoil"),
    [
        ("RandomNormalLike<mean=2.0, seed=1.0>(x)", lambda r: r + 0.5),
        ("RandomNormal<shape=[1000], scale=3.0, seed=1.0>()", lambda r: r / 2),
        ("RandomUniformLike<low=-1.0, seed=1.0>(x)", lambda r: np.abs(r)),
        ("RandomUniform<shape=[1000], seed=1.0>()", lambda r: np.where(r == r.max(), 1.5, r)),
        ("Bernoulli<seed=1.0>(x)", lambda r: np.ones_like(r)),
    ],
)
def test_random_numbers_need_only_fit_their_distribution(opscope, draw, spoil):
    save(opscope, f"(float[1000] x) => (float[1000] y) {{ r = {draw} s = Add(x, r) y = Tanh(s) }}")
    x = np.linspace(0, 1, 1000, dtype="float32")
    store(opscope, "in.npz", x=x)
    theirs = from_onnx_runtime(opscope)
    report = diff(opscope, *against(opscope, theirs))
    assert "random" in report["rows"]["r"]["note"]
    assert "random" in diff(opscope, *against(opscope, {"y": theirs["y"]}))["rows"]["y"]["note"]
    assert blamed(opscope, *against(opscope, theirs, y=theirs["y"] + 0.1)) == "y"
    assert blamed(opscope, *against(opscope, theirs, r=spoil(theirs["r"]))) == "r"
    assert blamed(opscope, *against(opscope, theirs, r=theirs["r"][1:])) == "r"


def test_random_numbers_in_a_loop_excuse_its_result(opscope):
    save(
        opscope,
        """(float[4] x) => (float[4] y) { n = Constant<value=int64 {3}>() l = Loop(n, , x) <body =
        b (int64 i, bool go, float[4] v) => (bool on, float[4] w) { on = Identity(go)
        r = RandomUniformLike<seed=1.0>(v) w = Add(v, r) }> y = Neg(l) }""",
    )
    store(opscope, "in.npz", x=floats(1, 2, 3, 4))
    theirs = from_onnx_runtime(opscope)
    assert diff(opscope, *against(opscope, theirs))["rows"]["l"]["verdict"] == "excused"
    assert blamed(opscope, *against(opscope, theirs, y=theirs["l"])) == "y"


def test_dropouts_mask_is_open_but_its_output_is_not(opscope):
    save(opscope, "(float[2] x) => (float[2] y, bool[2] m) { y, m = Dropout(x) }", opset=10)
    store(opscope, "in.npz", x=floats(1, 2))
    theirs = from_onnx_runtime(opscope) | {"m": np.zeros(2, bool)}
    assert "mask" in diff(opscope, *against(opscope, theirs))["rows"]["m"]["note"]
    assert blamed(opscope, *against(opscope, theirs, y=floats(2, 0))) == "y"


def test_dropout_in_training_may_drop_any_elements(opscope):
    text = "(float[1000] x) => (float[1000] y, bool[1000] m) { y, m = Dropout<seed=1>(x, r, t) }"
    save(opscope, text, r=np.float32(0.25), t=np.array(True))
    store(opscope, "in.npz", x=np.linspace(1, 2, 1000, dtype="float32"))
    theirs = from_onnx_runtime(opscope)
    diff(opscope, *against(opscope, theirs))
    assert blamed(opscope, *against(opscope, theirs, y=theirs["y"] * 0.75)) == "y"
    assert blamed(opscope, *against(opscope, theirs, m=~theirs["m"])) == "y"


def test_max_pool_may_point_at_any_of_equal_values(opscope):
    text = (
        "(float[1,1,4] x) => (int64[1,1,2] i) { y, i = MaxPool<kernel_shape=[2], strides=[2]>(x) }"
    )
    save(opscope, text)
    store(opscope, "in.npz", x=floats([[7, 7, 1, 2]]))
    diff(opscope, *against(opscope, {"i": np.array([[[1, 3]]])}))
    assert blamed(opscope, *against(opscope, {"i": np.array([[[1, 2]]])})) == "y"


def top_k(opscope, x, attributes=""):
    save(
        opscope,
        f"""(float[2,4] x) => (float[2,2] y) {{ k = Constant<value=int64[1] {{2}}>() a = Identity(x)
        v, i = TopK{attributes}(a, k) y = Cast<to=1>(i) }}""",
    )
    store(opscope, "in.npz", x=x)

    def picking(indices, a=x):
        i = np.array(indices)
        return {"a": a, "v": np.take_along_axis(a, i, 1), "i": i, "y": i.astype("float32")}

    return picking


def test_top_k_may_break_ties_either_way(opscope):
    x = floats([5, 5, 5, 1], [1, 2, 3, 4])
    picking = top_k(opscope, x)
    right = picking([[2, 1], [3, 2]])
    assert "equal values" in diff(opscope, *against(opscope, right))["rows"]["i"]["note"]
    diff(opscope, *against(opscope, {"y": right["y"]}))
    for wrong in ([[2, 3], [3, 2]], [[2, 2], [3, 2]], [[2, 4], [3, 2]], [[0, 1], [2, 3]]):
        assert blamed(opscope, *against(opscope, right, i=np.array(wrong))) == "v"
    assert blamed(opscope, *against(opscope, right, y=right["y"] + 1)) == "y"

    rounded = x + floats([0, 1e-6, 2e-6, 0], [0, 0, 0, 0])
    diff(opscope, *against(opscope, picking([[2, 1], [3, 2]], rounded)))

    picking = top_k(opscope, floats([8, 7, 6, 1], [1, 2, 3, 4]))
    assert blamed(opscope, *against(opscope, {"y": right["y"]})) == "y"
    picking = top_k(opscope, x, "<sorted=0>")
    diff(opscope, *against(opscope, picking([[2, 0], [2, 3]])))
    assert blamed(opscope, *against(opscope, picking([[2, 0], [1, 3]]))) == "v"


def test_arg_max_has_a_rule_for_ties_but_not_for_rounding(opscope):
    save(opscope, "(float[2] x) => (int64[1] y) { a = Identity(x) y = ArgMax(a) }")
    store(opscope, "in.npz", x=floats(5, 5))
    assert blamed(opscope, *against(opscope, {"a": floats(5, 5), "y": np.array([1])})) == "y"
    diff(opscope, *against(opscope, {"a": floats(5, 5.000001), "y": np.array([1])}))


def test_the_report_opens_with_the_outputs_and_names_the_amplifier(opscope):
    """The Sin is first over tolerance, but the Div by nearly 0 is what does the harm."""
    save(
        opscope,
        """(float[1000] x, float[1000] near) => (float[1000] y) { a = Identity(x) s = Sin(a)
        d = Add(s, near) q = Div(s, d) y = Atan(q) }""",
    )
    x = np.linspace(1, 2, 1000, dtype="float32")
    x[0], near = 3000, np.full(1000, 2, "float32")
    a = x.copy()
    a[0] += 0.005
    near[0] = 0.001 - np.sin(a[0])
    store(opscope, "in.npz", x=x, near=near)
    s = np.sin(a)
    theirs = {"a": a, "s": s, "d": s + near, "q": s / (s + near), "y": np.arctan(s / (s + near))}
    report = diff(opscope, *against(opscope, theirs), code=1)
    assert report["rows"]["s"]["verdict"] == "inherited"
    assert report["first_divergence"]["node"] == report["amplifier"]["node"] == "q"

    def sqnr(ours, name):
        return 10 * np.log10(np.sum(theirs[name] ** 2) / np.sum((ours - theirs[name]) ** 2))

    q = np.sin(x) / (np.sin(x) + near)
    assert report["amplifier"]["input_sqnr_db"] == pytest.approx(sqnr(np.sin(x), "s"), abs=0.1)
    assert report["amplifier"]["sqnr_db"] == pytest.approx(sqnr(q, "q"), abs=0.1)
    assert report["outputs"][0]["error"]["sqnr_db"] == pytest.approx(
        sqnr(np.arctan(q), "y"), abs=0.1
    )
    text = opscope("diff", "m.onnx", "-i", "in.npz", "--against", "theirs.npz", code=1).stdout
    assert text.startswith("Output 'y': max abs")
    assert "Amplifies most: node 'q' (Div)" in text


def test_python_has_the_same_options_and_findings(opscope):
    api = pytest.importorskip("opscope", reason="built without Python")
    executor = api.DebugExecutor(api.Model.load(opscope.folder / save(opscope, CHAIN)))
    executor.set_inputs({"x": floats(1, 2)})
    theirs = {"y": floats(2, 5)}
    report = api.DiffReport.from_json(executor.diff(theirs).to_json())
    assert (report.outputs[0].error.max_abs, report.amplifier) == (1, None)
    assert report.first_divergence.suspects == ["a", "b", "y"]
    assert executor.diff(theirs, ignore=["b"]).first_divergence is None


def test_a_qdq_model_with_other_names_and_an_exact_output(opscope):
    header = "(float[1,1,1,2] x) => (float[1,1,1,2] y) { c = Conv(x, w) "
    weights = {"w": floats([[[1]]]), "one": np.float32(1), "zero": np.uint8(0)}
    save(opscope, header + "y = Relu(c) }", **weights)
    rounding = "q = QuantizeLinear(c, one, zero) d = DequantizeLinear(q, one, zero) y = Relu(d) }"
    save(opscope, header + rounding, "q.onnx", **weights)
    store(opscope, "in.npz", x=floats([[[-100, 3]]]))
    for ours, theirs in (("q.onnx", "m.onnx"), ("m.onnx", "q.onnx")):
        report = diff(opscope, "--against", theirs, model=ours)
        assert report["outputs"][0]["error"]["max_abs"] == 0
        assert "Relu or a Clip" in report["tensors"][0]["note"]


def test_a_shape_is_not_blamed_for_the_count_that_it_inherits(opscope):
    text = """(float[3] x) => (int64[2] y)
        { a = Add(x, w) m = Greater(a, zero) found = NonZero(m) y = Shape(found) }"""
    zero = np.float32(0)
    save(opscope, text, w=np.float32([0, 0, 1e-9]), zero=zero)
    save(opscope, text, "other.onnx", w=np.float32([0, 0, -1e-9]), zero=zero)
    store(opscope, "in.npz", x=np.float32([1, 2, 0]))
    options = ["-i", "in.npz", "--against", "other.onnx", "--format", "json"]
    report = json.loads(opscope("diff", "m.onnx", *options, code=1).stdout)
    assert {row["name"]: row["verdict"] for row in report["tensors"]}["y"] == "inherited"
