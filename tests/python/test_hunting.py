"""diff, check, extract and dump's forms."""

import json
import os
import resource

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from conftest import BIN, ROOT

EXAMPLE = ROOT / "examples/small_cnn.json"


def scalar(value):
    return {"dtype": "float32", "shape": [], "data": value}


def test_diff_tells_own_error_from_inherited_in_bounded_memory(opscope):
    # A sanitizer's own memory is far beyond the cap, so it gets small tensors and none.
    sanitized = BIN.parent.name == "sanitize"
    size = 1024 if sanitized else 4 << 20
    constants = {"one": scalar(1), "more": scalar(1.5)}
    for name, odd in (("a.json", "more"), ("b.json", "one")):
        nodes = [("Add", [f"t{i - 1}", odd if i == 137 else "one"], f"t{i}") for i in range(1, 201)]
        opscope.graph(nodes, {"t0": [size]}, name, constants=constants)
    np.save(opscope.folder / "x.npy", np.zeros(size, "float32"))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    arguments = ["diff", "a.json", "--against", "b.json", "-i", "x.npy", "--format", "json"]
    report = json.loads(opscope(*arguments, code=1, preexec_fn=None if sanitized else cap).stdout)
    assert report["first_divergence"]["node"] == "t137"
    errors = [(row["own"]["max_abs"], row["inherited"]) for row in report["tensors"]]
    assert errors == [(0, 0)] * 136 + [(0.5, 0)] + [(0, 0.5)] * 63


def test_diff_takes_every_kind_of_reference(opscope):
    opscope("convert", EXAMPLE, "-o", "m.onnx")
    opscope("dump", EXAMPLE, "-o", "dump", "--save-inputs", "in.npz")
    model = onnx.load(opscope.folder / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    values = session.run(names, dict(np.load(opscope.folder / "in.npz")))
    np.savez(
        opscope.folder / "ort.npz", **{f"ort/{n}": v for n, v in zip(names, values, strict=True)}
    )

    for against in (
        ["reference"],
        ["cpu", "--vs=--no-fuse"],
        ["fp16"],
        ["m.onnx"],
        ["dump"],
        ["ort.npz", "--map", "*=ort/*"],
    ):
        report = opscope.json("diff", EXAMPLE, "--against", *against)
        assert report["first_divergence"] is None
        assert [row["name"] for row in report["tensors"]] == names
    assert "no tensor matched" in opscope.error("diff", EXAMPLE, "--against", "ort.npz")
    assert "does not exist" in opscope.error("diff", EXAMPLE, "--against", "absent")
    assert (
        "First divergence: node 'stem'"
        in opscope("diff", EXAMPLE, "--against", "dump", "--seed", 1, code=1).stdout
    )


def test_check_is_exit_1_on_a_finding(opscope):
    graph = opscope.graph([("Exp", ["x"], "e"), ("Sub", ["e", "e"], "d")])
    np.save(opscope.folder / "x.npy", np.array([1, 100], "float32"))
    assert opscope.json("check", graph)["first_nonfinite"] is None
    report = json.loads(opscope("check", graph, "-i", "x.npy", "--format", "json", code=1).stdout)
    assert [report["first_inf"][key] for key in ("node", "tensor", "index")] == ["e", "e", 1]
    assert report["first_nan"]["node"] == "d"


@pytest.mark.parametrize("span", [("stem", "stem"), (0, -1), (1, 4)])
def test_a_reproducer_runs_in_onnx_runtime_and_gives_the_outputs_seen(opscope, span):
    nodes = [node["name"] for node in opscope.json("inspect", EXAMPLE)["nodes"]]
    first, last = (nodes[end] if isinstance(end, int) else end for end in span)
    choice = ["--node", first] if first == last else ["--from", first, "--to", last]
    opscope("extract", EXAMPLE, *choice, "-o", "case")
    folder = opscope.folder / "case"
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    seen = np.load(folder / "outputs.npz")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for name, value in zip(
        seen, session.run(list(seen), dict(np.load(folder / "inputs.npz"))), strict=True
    ):
        np.testing.assert_allclose(value, seen[name], rtol=1e-4, atol=1e-5)

    opscope("extract", EXAMPLE, *choice, "-o", "case", "--format", "json")
    assert not (folder / "model.onnx").exists()
    opscope("diff", "case/model.json", "-i", "case/inputs.npz", "--against", "case/outputs.npz")


def test_extract_refuses_what_makes_no_sense_and_overwrites_nothing(opscope):
    graph = opscope.graph([("Neg", ["x"], "a"), ("Neg", ["a"], "b")])
    assert "found none" in opscope.error("extract", graph, "--from", "b", "--to", "a", "-o", "r")
    assert "--node" in opscope.error("extract", graph, "--from", "a", "-o", "r")
    assert "model's own" in opscope.error("extract", graph, "--node", "a", "-o", graph)
    assert "new or empty" in opscope.error("extract", graph, "--node", "a", "-o", ".")


def test_dump_filters_by_op_and_writes_one_file_or_only_statistics(opscope):
    entries = opscope.json("dump", EXAMPLE, "--op", "conv", "-o", "all")["tensors"]
    convs = [node for node in opscope.json("inspect", EXAMPLE)["nodes"] if node["op"] == "Conv"]
    assert [entry["node"] for entry in entries] == [node["name"] for node in convs]
    expected = {entry["name"]: np.load(opscope.folder / "all" / entry["file"]) for entry in entries}
    for name, load in (("d.npz", np.load), ("d.safetensors", safetensors.numpy.load_file)):
        opscope("dump", EXAMPLE, "--op", "Conv", "-o", name)
        np.testing.assert_equal(dict(load(opscope.folder / name)), expected)
    for entry in opscope.json("dump", EXAMPLE, "--op", "Conv", "--stats-only", "-o", "all")[
        "tensors"
    ]:
        x = expected[entry["name"]].astype("float64")
        stats = [entry["stats"][key] for key in ("min", "max", "mean", "deviation")]
        assert stats == pytest.approx([x.min(), x.max(), x.mean(), x.std()])
    assert sorted(os.listdir(opscope.folder / "all")) == ["_SUCCESS", "manifest.json"]
    assert "only statistics" in opscope.error("diff", EXAMPLE, "--against", "all")
    assert "found 'Conv2'" in opscope.error("dump", EXAMPLE, "--op", "Conv2", "-o", "all")


def test_filters_that_leave_nothing_keep_the_earlier_dump(opscope):
    graph = opscope.graph([("Neg", ["x"], "a"), ("Relu", ["a"], "b")])
    opscope("dump", graph, "-o", "d")
    assert "no tensor" in opscope.error("dump", graph, "-o", "d", "--only", "a", "--op", "Relu")
    assert len(json.loads((opscope.folder / "d/manifest.json").read_text())["tensors"]) == 2
