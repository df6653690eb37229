"""--data: diff, check and --sensitivity over a folder of samples, against NumPy's arithmetic."""

import json

import numpy as np
import onnx
import pytest
from onnx_text import write_model
from test_quantized import X, quantize

MODEL = """g (float[batch, length, 2] x, int64[batch, length] attention_mask)
    => (float[batch, length, 2] y)
    {{ [bend] a = {} [twice] y = Add(a, a) }}"""
RANDOM = np.random.default_rng(0)
VALUES = [RANDOM.uniform(-1, 1, (2, length, 2)).astype(np.float32) for length in (3, 7, 5)]
VALUES[1] *= 3


def sample(x):
    return {"x": x, "attention_mask": np.ones(x.shape[:2], np.int64)}


def save(folder, samples, kind="npz"):
    folder.mkdir()
    (folder / "README.txt").write_text("no sample")
    (folder / "._0.npz").write_bytes(b"nor this")
    for index, tensors in enumerate(samples):
        if kind == "npz":
            np.savez(folder / f"{index}.npz", label=index, **tensors)
            continue
        (inner := folder / (f"test_data_set_{index}" if kind == "pb" else str(index))).mkdir()
        for position, (name, value) in enumerate(tensors.items()):
            if kind == "npy":
                np.save(inner / f"{name}.npy", value.astype(float) if name == "x" else value)
            else:
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(value), inner / f"input_{position}.pb"
                )
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(-value), inner / f"output_{position}.pb"
                )


def sqnr_db(found, expected):
    found, expected = (np.concatenate(each, None, dtype=float) for each in (found, expected))
    return pytest.approx(
        10 * np.log10(np.sum(expected**2) / np.sum((found - expected) ** 2)), abs=1e-3
    )


def diff(opscope, *more):
    write_model(opscope, MODEL.format("Tanh(x)"))
    write_model(opscope, MODEL.format("Identity(x)"), name="reference.onnx")
    return opscope(
        "diff", "m.onnx", "--against", "reference.onnx", "--data", "data", *more, code=1
    ).stdout


@pytest.mark.parametrize("kind", ["npz", "pb", "npy"])
def test_errors_are_pooled_over_samples_of_any_shape(opscope, kind):
    save(opscope.folder / "data", map(sample, VALUES), kind)
    report = json.loads(diff(opscope, "--format", "json"))
    worst = {"npz": "1.npz", "pb": "test_data_set_1", "npy": "1"}[kind]
    assert report["data"] == {"path": "data", "samples": 3, "worst_sample": worst, "masks": []}
    assert report["first_divergence"]["node"] == "bend"
    row = report["tensors"][0]
    bent = [np.tanh(x) for x in VALUES]
    assert (
        row["error"]["sqnr_db"] == sqnr_db(bent, VALUES) == report["outputs"][0]["error"]["sqnr_db"]
    )
    assert row["error"]["max_abs"] == pytest.approx(np.abs(bent[1] - VALUES[1]).max())
    assert row["pooled"]["worst_sample"] == worst
    assert row["pooled"]["min_sqnr_db"] == sqnr_db(bent[1:2], VALUES[1:2])
    assert (row["pooled"]["min"], row["pooled"]["max"]) == (VALUES[1].min(), VALUES[1].max())
    assert f"of sample {worst}" in " ".join(diff(opscope).split())


@pytest.mark.parametrize("runtime", ["opscope", "onnxruntime"])
def test_hidden_positions_are_left_out(opscope, runtime):
    padded = sample(VALUES[2].copy())
    padded["attention_mask"][1, 3:] = 0
    padded["x"][1, 3:] = 50
    save(opscope.folder / "data", [padded])
    real = padded["x"][padded["attention_mask"] == 1]
    report = json.loads(diff(opscope, "--format", "json", "--runtime", runtime))
    assert report["outputs"][0]["error"]["sqnr_db"] == sqnr_db([np.tanh(real)], [real])
    assert "Positions hidden by 'attention_mask' are left out" in diff(opscope)

    words = ("diff", "reference.onnx", "--sensitivity", "--against", "fp16", "-i", "one.npz")
    np.savez(opscope.folder / "one.npz", **padded)
    ranking = opscope.json(*words)
    assert ranking["data"]["masks"] == ["attention_mask"]
    assert ranking["tensors"][0]["harm"]["sqnr_db"] == sqnr_db([real.astype(np.float16)], [real])


def test_check_names_the_sample_and_pools_statistics(opscope):
    values = [np.abs(x) for x in VALUES]
    values[2][1, 2, 0] = -1
    save(opscope.folder / "data", map(sample, values))
    write_model(opscope, MODEL.format("Sqrt(x)"))
    report = json.loads(
        opscope("check", "m.onnx", "--data", "data", "--format", "json", code=1).stdout
    )
    finding = report["first_nan"]
    assert (finding["node"], finding["sample"], finding["position"]) == ("bend", "2.npz", [1, 2, 0])
    assert report["data"]["worst_sample"] == report["tensors"][0]["worst_sample"] == "2.npz"
    every = np.concatenate(values, None)
    roots = np.sqrt(every[every >= 0])
    stats = report["tensors"][0]["stats"]
    assert [stats[key] for key in ("min", "max", "mean", "deviation", "nans")] == pytest.approx(
        [roots.min(), roots.max(), roots.mean(), roots.std(), 1], rel=1e-5
    )


@pytest.mark.parametrize("against", ["reference", "int8.onnx"])
def test_sensitivity_ranks_layers(opscope, against):
    quantize(opscope, "dynamic", outlier=True)
    save(opscope.folder / "data", [{"x": X}, {"x": -X}])
    words = ("diff", "float.onnx", "--against", against, "--sensitivity", "--data", "data")
    rows = opscope.json(*words, "--by", "layer")["tensors"]
    assert {row["node"] for row in rows} == {"conv1", "conv2", "conv3", "head"}
    assert (rows[0]["node"], rows[0]["kind"], rows[0]["pooled"]["samples"]) == ("conv2", "layer", 2)
    assert rows[0]["harm"]["sqnr_db"] < 15 < rows[1]["harm"]["sqnr_db"]
    assert opscope.json(*words)["tensors"][0]["name"] == "w2"


def test_a_layer_in_16_bits_rounds_its_inputs_and_its_result(opscope):
    weights = "<float[2, 2] w = {0.1, 0.2, 0.3, 0.7}>"
    write_model(opscope, MODEL.format("MatMul(x, w)").replace("{ [bend]", weights + "{ [bend]"))
    save(opscope.folder / "data", map(sample, VALUES))
    words = (
        "diff",
        "m.onnx",
        "--against",
        "fp16",
        "--sensitivity",
        "--by",
        "layer",
        "--data",
        "data",
    )
    rows = {row["node"]: row for row in opscope.json(*words)["tensors"]}
    w = np.float32([[0.1, 0.2], [0.3, 0.7]])
    halves = [np.float16(np.float32(np.float16(x)) @ np.float32(np.float16(w))) for x in VALUES]
    assert rows["bend"]["harm"]["sqnr_db"] == sqnr_db(halves, [x @ w for x in VALUES])


def test_an_input_may_be_shared_and_python_leaves_the_worst_sample_set(opscope, package):
    save(opscope.folder / "data", [{"x": x[:, :3]} for x in VALUES])
    assert "worst is 1.npz" in diff(opscope, "-i", "attention_mask=[[1,1,1],[1,1,1]]")
    ours, theirs = (
        package.DebugExecutor(package.Model.load(opscope.folder / name))
        for name in ("m.onnx", "reference.onnx")
    )
    ours.set_input("attention_mask", np.ones((2, 3), np.int64))
    assert ours.diff(theirs, data=opscope.folder / "data").data.worst_sample == "1.npz"
    np.testing.assert_array_equal(ours.get_input("x"), VALUES[1][:, :3])


@pytest.mark.parametrize(
    ("samples", "more", "message"),
    [
        ([], (), "data: expected samples"),
        ([{"image": X}], (), "0.npz: expected the model's inputs"),
        ([sample(VALUES[0]), {"x": VALUES[0]}], (), "1.npz: expected the inputs that 0.npz has"),
        ([sample(VALUES[0]), sample(X)], (), "1.npz: input 'x'"),
        ([sample(VALUES[0])], ("--against", "data/0.npz"), "expected a reference that runs"),
        ([sample(VALUES[0])], ("--dim", "batch=2"), "no input is generated"),
        ([sample(VALUES[0])], ("--decode", "2"), "series of calls"),
    ],
)
def test_mistakes_are_named(opscope, samples, more, message):
    write_model(opscope, MODEL.format("Tanh(x)"))
    save(opscope.folder / "data", samples)
    assert message in opscope.error("diff", "m.onnx", "--data", "data", *more)


BODIES = {
    "Loop": """y = Loop(n, , start) <body = b (int64 i, bool go, float[3] s)
        => (bool on, float[3] t) {{
        on = Identity(go) [grow] g = Mul(s, k) [mixed] m = Mul(g, start) [late] t = {}(m) }}>""",
    "Scan": """y = Scan(start, rows) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1],
        body = b (float[3] s, float[3] row) => (float[3] t) {{
        [grow] g = Mul(s, k) [mixed] m = Mul(g, row) [late] t = {}(m) }}>""",
}


@pytest.mark.parametrize("op", BODIES)
def test_a_body_has_own_errors(opscope, op):
    """A fault before the loop reaches it through what is carried, captured and scanned."""
    text = """g (float[3] x, float[3, 4] z) => (float[3] y) <int64 n = {{4}}, float k = {{1.5}}> {{
        [early] start = {0}(x) [other] rows = {0}(z) {1} }}"""
    write_model(opscope, text.format("Tanh", BODIES[op].format("Sin")))
    write_model(opscope, text.format("Sigmoid", BODIES[op].format("Cos")), name="reference.onnx")
    words = ("diff", "m.onnx", "--against", "reference.onnx", "--format", "json")
    rows = [row for row in json.loads(opscope(*words, code=1).stdout)["tensors"] if "trips" in row]
    verdicts = {(row["name"], *row["trips"]): row["verdict"] for row in rows if row["name"] != "on"}
    expected = {"g": "inherited", "m": "inherited", "t": "differs"}
    assert verdicts == {(name, trip): it for name, it in expected.items() for trip in range(4)}
    assert all(row["own"]["max_abs"] == 0 for row in rows if row["name"] != "t")
