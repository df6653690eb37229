"""profile, report and compare."""

import json

import numpy as np
import pytest
from conftest import ROOT

EXAMPLE = ROOT / "examples/small_cnn.json"


def test_statistics_are_numpys_of_the_saved_samples(opscope):
    profile = opscope.json("profile", EXAMPLE, "--runs", 21, "--samples")
    assert profile["run"]["plain_us"] == np.median(profile["run"]["plain_samples_us"])
    for step in profile["steps"]:
        x = np.array(step["samples_us"])
        low, high = np.percentile(x, [25, 75])
        kept = x[abs(x - x.mean()) <= 2 * x.std()]
        expected = {
            "count": 21,
            "median_us": np.median(x),
            "mean_us": x.mean(),
            "min_us": x.min(),
            "max_us": x.max(),
            "variance_us2": x.var(),
            "p90_us": np.percentile(x, 90),
            "outliers": sum((x < low - 1.5 * (high - low)) | (x > high + 1.5 * (high - low))),
            "trimmed_mean_us": kept.mean(),
            "trimmed_variance_us2": kept.var(),
        }
        assert {key: step[key] for key in expected} == pytest.approx(expected)
    assert "samples_us" not in opscope.json("profile", EXAMPLE, "--runs", 2)["steps"][0]


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_modules_come_from_either_exporter_and_repeated_layers_merge(opscope, exporter):
    nodes = []
    for op, scope, module in [
        ("MatMul", "/enc/layer.0/output/dense", "enc.layer.0.output.dense"),
        ("Relu", "/enc/layer.0/act", "enc.layer.0.act"),
        ("MatMul", "/enc/layer.1/output/dense", "enc.layer.1.output.dense"),
        ("Softmax", "/head/head.0/ln_1", "head.0.ln_1"),
        ("Softmax", "/norm", "norm"),
        ("Softmax", "/norm_1", "norm"),
        ("Softmax", "", ""),
    ]:
        inputs = [f"t{len(nodes)}", "w"] if op == "MatMul" else [f"t{len(nodes)}"]
        node = {"op": op, "inputs": inputs, "outputs": [f"t{len(nodes) + 1}"]}
        scopes = {"pkg.torch.onnx.name_scopes": repr(["", *filter(None, [module]), op.lower()])}
        nodes.append(
            node | ({"name": f"{scope}/{op}"} if exporter == "legacy" else {"metadata": scopes})
        )
    weights = {"w": {"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]}}
    graph = opscope.graph(nodes, {"t0": [3, 2]}, constants=weights)
    groups = opscope.json("profile", graph, "--runs", 2, "--group-by", "module")["steps"]
    assert {group["name"]: len(group["nodes"]) for group in groups} == {
        "enc.layer.*.output.dense": 3,  # The Relu is fused into the costlier MatMul.
        "head.*.ln_1": 1,
        "norm": 2,
        "(no module)": 1,
    }


def test_a_counter_is_counted_or_said_to_be_unavailable(opscope):
    profile = opscope.json("profile", EXAMPLE, "--runs", 2, "--metrics", "instructions,cpu-time-us")
    missing = any("instructions unavailable" in warning for warning in profile["warnings"])
    for step in profile["steps"]:
        count = step["metrics"]["instructions"]
        assert count is None if missing else count != 0
        assert step["metrics"]["cpu_time_us"] >= 0
    assert "unknown metric 'watts'" in opscope.error("profile", EXAMPLE, "--metrics", "watts")


def test_report_shows_a_saved_profile_in_every_form(opscope):
    opscope("profile", EXAMPLE, "--runs", 6, "-o", "p.json")
    assert (
        opscope("report", "p.json", "--format", "json").stdout
        == (opscope.folder / "p.json").read_text()
    )
    assert "Plain run" in opscope("report", "p.json", "--group-by", "op").stdout
    opscope("report", "p.json", "-o", "p.html")
    assert (opscope.folder / "p.html").read_text().startswith("<!DOCTYPE html>")
    assert "traceEvents" in opscope("report", "p.json", "--format", "trace").stdout
    assert "opscope-profile" in opscope.error("report", EXAMPLE)
    assert "writes no html" in opscope.error("bench", EXAMPLE, "--runs", 1, "-o", "b.html")


def test_compare_is_a_gate(opscope):
    for name, us in (("a.json", 1000), ("b.json", 1150)):
        steps = [{"name": "s", "median_us": us, "ci95_us": [us - 10, us + 10]}]
        (opscope.folder / name).write_text(json.dumps({"steps": steps}))
    assert "+15.0%" in opscope("compare", "a.json", "b.json", code=1).stdout
    assert opscope.json("compare", "b.json", "a.json")["steps"][0]["verdict"] == "faster"
    opscope("compare", "a.json", "b.json", "--threshold", "20%")
    assert "opscope-profile" in opscope.error("compare", "a.json", EXAMPLE)
    assert "second profile or model" in opscope.error("compare", "a.json")


def test_compare_runs_two_configurations_live(opscope):
    result = opscope.json("compare", EXAMPLE, "--vs=--no-fuse", "--runs", 3, "--threshold", 1e9)
    assert result["runs"] == 3
    assert {step["verdict"] for step in result["steps"]} == {"same", "added"}
    assert "--vs" in opscope.error("compare", EXAMPLE, "--vs=--what")
