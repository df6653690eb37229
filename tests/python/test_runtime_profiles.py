"""Other runtimes' steps: live, and from the files that they save."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import write_model
from onnx_tools import Builder, Input
from runtime_models import F32, cnn, mlp, normal, on, save, with_an_unknown_op

each_runtime = pytest.mark.parametrize("runtime", F32)
FUSED = {"n0": ["n0", "n1"], "n2": ["n2", "n3"], "n4": ["n4", "n5", "n6"]}


def by_name(report):
    return {step["name"]: step for step in report["steps"]}


@each_runtime
def test_a_profile_has_the_models_names_and_flops(opscope, runtime):
    model = save(opscope, cnn())
    profile = opscope.json("profile", *model, *on(runtime), "--runs", 6)
    steps = by_name(profile)
    assert {name: steps[name]["nodes"] for name in FUSED} == FUSED
    assert steps["n9"]["flops"] == 2 * 10 * 32
    assert steps["n2"]["flops"] == pytest.approx(2 * 32 * 32 * 9 * 16 * 16, rel=0.01)
    assert (steps["n2"]["precision"], steps["n2"]["provider"][:3]) == ("fp32", "CPU")
    assert steps["n2"]["count"] == 6
    assert profile["run"]["unmapped_us"] == 0
    assert profile["run"]["plain_us"] > 0
    listed = [node for step in profile["steps"] for node in step["nodes"]]
    assert sorted(listed + [e["name"] for e in profile["elided"]]) == [f"n{i}" for i in range(10)]
    (opscope.folder / "p.json").write_text(json.dumps(profile))
    assert profile["runtime"]["version"] in opscope("report", "p.json", "--group-by", "op").stdout


@each_runtime
@pytest.mark.parametrize("layer", range(3))
def test_the_layer_that_is_made_larger_is_the_one_that_slows(opscope, runtime, layer):
    """It has 169 times the others' arithmetic, and the nodes have no names to go by."""
    builder = cnn([13 if i == layer else 1 for i in range(3)], 32)
    for node in builder.nodes:
        node.name = ""
    model = save(opscope, builder)
    nodes = opscope.json("inspect", "m.onnx")["nodes"]
    steps = opscope.json("profile", *model, *on(runtime), "--runs", 9, "--threads", 1)["steps"]
    assert max(steps, key=lambda step: step["min_us"])["name"] == nodes[2 * layer]["name"]


def test_kernels_that_spell_a_node_out_are_parts_of_its_step(opscope):
    rng, b = np.random.default_rng(0), Builder(17)
    x = Input(rng.standard_normal((5, 1, 8), np.float32))
    x = b.LSTM(
        x, normal(rng, 2, 64, 8), normal(rng, 2, 64, 16), hidden_size=16, direction="bidirectional"
    )
    b.LayerNormalization(x, normal(rng, 16), normal(rng, 16))
    model = save(opscope, b)
    profile = opscope.json("profile", *model, *on("openvino"), "--runs", 3)
    halves = [step for step in profile["steps"] if step["attributes"]["runtime_op"] == "RNNSeq"]
    assert [step.get("part_of") or step["name"] for step in halves] == ["n0", "n0"]
    assert halves[0]["flops"] == halves[1]["flops"] == pytest.approx(5 * 2 * 64 * 24, rel=0.1)
    assert profile["run"]["unmapped_us"] == 0


def test_a_loops_body_has_steps_of_its_own(opscope):
    write_model(
        opscope,
        """g (float[4,4] x) => (float[4,4] y) <int64 n = {3}, bool go = {1}> {
          [loop] y = Loop(n, go, x)
          <body = b (int64 i, bool c, float[4,4] v) => (bool d, float[4,4] w) {
            d = Identity(c)
            [square] w = MatMul(v, v)
          }>
        }""",
    )
    steps = opscope.json("profile", "m.onnx", *on("onnxruntime"), "--runs", 3)["steps"]
    (product,) = (step for step in steps if step["op"] == "MatMul")
    assert (product["parent"], product["calls"], product["flops"]) == ("loop", 3, 128)


def test_an_unknown_op_only_lacks_its_flops(opscope):
    model = save(opscope, with_an_unknown_op())
    assert "SampleOp" in opscope.error("run", *model)
    steps = opscope.json("profile", *model, *on("onnxruntime"), "--runs", 3)["steps"]
    assert [(s["name"], s["flops"]) for s in steps] == [("n0", 1024), ("n1", 0), ("n2", 512)]


@each_runtime
def test_bench_and_run(opscope, runtime):
    builder = mlp()
    model = save(opscope, builder)
    assert len(opscope.json("bench", *model, *on(runtime), "--runs", 7)["samples_us"]) == 7
    opscope("run", *model, *on(runtime), "-o", "y.npz")
    (expected,) = onnxruntime.InferenceSession(opscope.folder / "m.onnx").run(None, builder.inputs)
    np.testing.assert_allclose(np.load(opscope.folder / "y.npz")["n8_0"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "sides",
    [
        on("onnxruntime"),
        [*on("onnxruntime"), "--vs=--runtime openvino"],
        [*on("onnxruntime"), "--vs=--runtime-option optimization=none"],
        ["--no-fuse", "--vs=--runtime onnxruntime"],
    ],
)
def test_compare_has_the_groups_that_both_sides_have(opscope, sides):
    report = opscope.json("compare", *save(opscope, cnn()), *sides, "--runs", 6, "--threshold", 1e9)
    rows = by_name(report)
    assert {name: rows[name]["nodes"] for name in FUSED} == FUSED
    assert all(rows[name]["before_us"] > 0 and rows[name]["after_us"] > 0 for name in FUSED)


def test_an_adapters_own_steps_and_its_fallback(opscope):
    (opscope.folder / "npu.py").write_text("""
class Session:
    def __init__(self, request): pass
    def run(self): pass
    def describe(self): return {"name": "Board", "version": "2", "provider": "NPU"}
    def steps(self):
        return [{"name": "k0", "outputs": ["n6_0"], "us": 30, "precision": "int8"},
                {"name": "mystery", "us": 5},
                {"name": "k1", "layers": ["n9"], "us": 70, "provider": "CPU"}]
""")
    profile = opscope.json("profile", *save(opscope, cnn()), *on("npu.py"), "--runs", 3)
    found = [(len(s["nodes"]), s["median_us"], s["provider"]) for s in profile["steps"]]
    assert found == [(7, 30, "NPU"), (0, 5, "NPU"), (3, 70, "CPU")]
    assert profile["run"]["unmapped_us"] == 5
    assert "1 of 3 steps ran on CPU, and not on NPU: 'n9'" in profile["warnings"]


@pytest.mark.parametrize("layers", [[], ["--layers", "optimised.onnx"]])
def test_a_trace_that_onnx_runtime_saved(opscope, layers):
    builder = cnn()
    save(opscope, builder)
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.log_severity_level = True, 3
    options.profile_file_prefix = str(opscope.folder / "trace")
    options.optimized_model_filepath = str(opscope.folder / "optimised.onnx")
    session = onnxruntime.InferenceSession(opscope.folder / "m.onnx", options)
    for _ in range(4):
        session.run(None, builder.inputs)
    trace = opscope.folder / session.end_profiling()
    steps = by_name(opscope.json("report", trace, "--model", "m.onnx", *layers))
    assert {name: steps[name]["nodes"] for name in FUSED} == FUSED
    times = [e["dur"] for e in json.loads(trace.read_text()) if e["name"] == "n9_kernel_time"]
    assert (steps["n9"]["first_us"], steps["n9"]["median_us"]) == (times[0], np.median(times[1:]))

    assert "--model MODEL" in opscope.error("report", trace)
    other = mlp()
    for node in other.nodes:
        node.name = "other_" + node.name
    onnx.save(other.model(), opscope.folder / "other.onnx")
    done = opscope("report", trace, "--model", "other.onnx")
    assert "may be another model's profile" in " ".join(done.stdout.split())
    trace.write_text(trace.read_text()[:-400])
    assert "cut short" in opscope.error("report", trace, "--model", "m.onnx")


def test_a_profile_in_the_format_of_trtexec(opscope):
    save(opscope, cnn())
    layers = {
        "Reformatting CopyNode for Input Tensor 0 to n0 + n1": [],
        "n0 + n1": ["n0", "n1"],
        "n2 + n3": ["n2", "n3"],
        "n4 + n5 + n6": ["n4", "n5", "n6"],
        "__myl_MeaFc_myl0_1": ["n7", "n8", "n9"],
    }
    times = [{"name": name, "timeMs": 9, "averageMs": 0.5, "medianMs": 0.25} for name in layers]
    (opscope.folder / "t.json").write_text(json.dumps([{"count": 18}, *times]))
    info = [
        {
            "Name": name,
            "LayerType": "CaskConvolution"
            if "+" in name and nodes
            else "kgen"
            if nodes
            else "Reformat",
            "Inputs": [{"Name": "t", "Format/Datatype": "Channel major FP16 format"}],
            "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in nodes),
        }
        for name, nodes in layers.items()
    ]
    (opscope.folder / "l.json").write_text(json.dumps({"Layers": info}))
    profile = opscope.json("report", "t.json", "--model", "m.onnx", "--layers", "l.json")
    assert [step["nodes"] for step in profile["steps"]] == list(layers.values())
    assert {(s["median_us"], s["precision"], s["device"]) for s in profile["steps"]} == {
        (250, "fp16", "cuda")
    }
    assert (profile["run"]["runs"], profile["run"]["unmapped_us"]) == (18, 0)
    steps = by_name(opscope.json("report", "t.json", "--model", "m.onnx"))
    assert steps["n2"]["nodes"] == ["n2", "n3"]
    (opscope.folder / "l.json").write_text(json.dumps({"Layers": list(layers)}))
    assert "--profilingVerbosity=detailed" in opscope.error(
        "report", "t.json", "--model", "m.onnx", "--layers", "l.json"
    )


def test_python_profiles_and_compares(opscope, package):
    builder = cnn()
    save(opscope, builder)
    theirs = package.RuntimeExecutor(opscope.folder / "m.onnx", "onnxruntime", threads=1)
    ours = package.DebugExecutor(package.Model.load(opscope.folder / "m.onnx"), threads=1)
    for executor in (theirs, ours):
        executor.set_inputs(builder.inputs)
        executor.run()
    np.testing.assert_allclose(theirs.get_output(0), ours.get_output(0), atol=1e-4)
    assert theirs.profile(runs=3).runtime.version == onnxruntime.__version__
    assert FUSED["n4"] in [row.nodes for row in package.compare(ours, theirs, runs=6).steps]
    assert theirs.diff(ours).first_divergence is None
    assert ours.diff(theirs).first_divergence is None
