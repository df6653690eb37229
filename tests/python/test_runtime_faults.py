"""Finding faults in other runtimes, and what happens when they fail."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN, ROOT
from onnx_tools import Builder, Input
from runtime_models import F32, LEAKY_ADAPTER, cnn, mlp, on, save, with_an_unknown_op
from servers import HAS_GRPC, serving, wait_until

each_runtime = pytest.mark.parametrize("runtime", F32)
APPROXIMATE = ["--runtime-option", "optimization.enable_gelu_approximation=1"]


def finding(opscope, verb, *words):
    return json.loads(opscope(verb, *words, "--format", "json", code=1).stdout)


@each_runtime
@pytest.mark.parametrize("make", [cnn, mlp])
def test_diff_is_quiet_either_way(opscope, runtime, make):
    model = save(opscope, make())
    for sides in (on(runtime), ["--against", runtime, *F32[runtime]]):
        report = opscope.json("diff", *model, *sides)
        assert (report["first_divergence"], report["warnings"]) == (None, [])
        assert len(report["tensors"]) >= 9


@pytest.mark.parametrize(
    "sides",
    [on("leaky.py"), ["--against", "leaky.py"], [*on("leaky.py"), "--against", "onnxruntime"]],
)
def test_a_fusion_that_is_right_when_watched_is_caught(opscope, sides):
    (opscope.folder / "leaky.py").write_text(LEAKY_ADAPTER)
    first = finding(opscope, "diff", *save(opscope, cnn()), *sides)["first_divergence"]
    assert (first["node"], first["nodes"]) == ("n2", ["n2", "n3"])


def test_onnx_runtimes_approximate_gelu_is_caught(opscope):
    report = finding(opscope, "diff", *save(opscope, mlp()), *on("onnxruntime"), *APPROXIMATE)
    assert (
        {"n3", "n6"} <= set(report["first_divergence"]["nodes"]) <= {f"n{i}" for i in range(1, 7)}
    )
    last = report["tensors"][-1]
    assert last["own"]["rel_l2"] < last["inherited"] / 10


@pytest.mark.parametrize(
    ("make", "runtime"), [(cnn, on("leaky.py")), (mlp, [*on("onnxruntime"), *APPROXIMATE])]
)
def test_a_reproducer_shows_the_fault_without_opscope(opscope, make, runtime):
    (opscope.folder / "leaky.py").write_text(LEAKY_ADAPTER)
    done = opscope("extract", *save(opscope, make()), *runtime, "-o", "bug")
    assert "no fault" not in done.stderr
    (opscope.folder / "leaky.py").unlink()
    script = subprocess.run(
        [sys.executable, "-I", opscope.folder / "bug/reproduce.py"], capture_output=True, text=True
    )
    assert (script.returncode, script.stdout.split()[-1:]) == (1, ["wrong"]), script.stderr


@each_runtime
def test_a_reproducer_of_right_nodes_says_so(opscope, runtime):
    done = opscope("extract", *save(opscope, cnn()), *on(runtime), "--node", "n2", "-o", "bug")
    assert "show no fault" in done.stderr
    assert [node["name"] for node in opscope.json("inspect", "bug")["nodes"]] == ["n2", "n3"]
    assert (
        subprocess.check_output([sys.executable, "-I", opscope.folder / "bug/reproduce.py"])
        == b"right\n"
    )


@each_runtime
def test_check_names_the_first_inf(opscope, runtime):
    b = Builder()
    b.Neg(
        b.Mul(
            b.Mul(Input(np.float32([1, 1e20])), Input(np.float32([1, 1e10]))),
            Input(np.float32([1, 1e10])),
        )
    )
    first = finding(opscope, "check", *save(opscope, b), *on(runtime))["first_inf"]
    assert (first["node"], first["index"]) == ("n1", 1)


def test_two_dumps_are_compared_in_the_models_order(opscope):
    (opscope.folder / "leaky.py").write_text(LEAKY_ADAPTER)
    model = save(opscope, cnn())
    opscope("dump", *model, *on("leaky.py"), "-o", "theirs")
    opscope("dump", *model, "-o", "ours.npz")
    opscope("run", *model, *on("leaky.py"), "-o", "y.npz")
    opscope("diff", "y.npz", "--against", "theirs", "--model", "m.onnx", "--rtol", 0)
    report = finding(opscope, "diff", "theirs", "--against", "ours.npz", "--model", "m.onnx")
    assert report["first_divergence"]["node"] == "n3"
    assert "--model" in opscope.error("diff", "theirs", "--against", "ours.npz")


def test_a_model_that_we_cannot_run_is_compared_between_two_others(opscope):
    model = [*save(opscope, with_an_unknown_op()), *on("onnxruntime")]
    report = opscope.json(
        "diff", *model, "--against", "onnxruntime", "--vs=--runtime-option optimization=none"
    )
    assert [(t["node"], t["error"]["max_abs"] < 1e-5) for t in report["tensors"]] == [
        (f"n{i}", True) for i in range(3)
    ]
    assert "another runtime" in opscope.error("diff", *model)


@pytest.mark.skipif(not HAS_GRPC, reason="built without gRPC")
def test_a_server_runs_a_runtime_only_if_it_allows_native_code(opscope):
    model = [*save(opscope, mlp()), *on("onnxruntime")]
    with serving(opscope.folder) as server:
        assert "--allow-native" in opscope.error("run", *model, "--remote", server.address)
    with serving(opscope.folder, "--allow-native") as server:
        model += ["--remote", server.address]
        assert opscope.json("profile", *model, "--runs", 3)["runtime"]["name"] == "ONNX Runtime"
        assert "n3" in finding(opscope, "diff", *model, *APPROXIMATE)["first_divergence"]["nodes"]


FAILING = """
import os, subprocess, sys, time
class Session:
    def __init__(self, request):
        child = subprocess.Popen(["sleep", "1000"])
        open(request.folder + "/scratch", "w").close()
        with open("pids.new", "w") as file: file.write(f"{{os.getpid()}} {{child.pid}}")
        os.rename("pids.new", "pids")
    def run(self):
        print("the driver is unhappy", file=sys.stderr)
        {}
"""


def are_gone(folder):
    def is_gone(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    return all(map(is_gone, (folder / "pids").read_text().split()))


@pytest.fixture
def temporary(opscope, monkeypatch):
    folder = opscope.folder / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.parametrize(
    ("action", "options", "words"),
    [
        ("os.abort()", [], "crashed (signal 6, Aborted) while running the model"),
        ("os._exit(7)", [], "the driver is unhappy"),
        (
            "raise RuntimeError('no memory')",
            [],
            "failed while running the model: RuntimeError: no memory",
        ),
        ("time.sleep(1000)", ["--runtime-timeout", 8], "hung while running the model"),
    ],
)
def test_a_failing_runtime_leaves_nothing_behind(opscope, temporary, action, options, words):
    (opscope.folder / "bad.py").write_text(FAILING.format(action))
    assert words in opscope("run", *save(opscope, mlp()), *on("bad.py"), *options, code=3).stderr
    wait_until(lambda: are_gone(opscope.folder))
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_runtime_ends_with_the_command(opscope, temporary, number):
    (opscope.folder / "bad.py").write_text(FAILING.format("time.sleep(1000)"))
    with subprocess.Popen(
        [BIN / "opscope", "run", *save(opscope, mlp()), *on("bad.py")], cwd=opscope.folder
    ) as command:
        wait_until((opscope.folder / "pids").exists)
        command.send_signal(number)
    wait_until(lambda: are_gone(opscope.folder))
    assert number == signal.SIGKILL or list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (on("onnxruntim"), "onnxruntime"),
        (on("absent.py"), "absent.py"),
        (
            [*on("onnxruntime"), "--runtime-option", "providers=CUDA"],
            "'CUDA' is not available; expected",
        ),
        ([*on("onnxruntime"), "--runtime-option", "optimisation=none"], "found 'optimisation'"),
        ([*on("openvino"), "--runtime-option", "device=NPU"], "'NPU' is not available; expected"),
        ([*on("onnxruntime"), "--no-fuse"], "is for opscope's own kernels"),
        (["--runtime-option", "a=b"], "expected --runtime"),
    ],
)
def test_refusals(opscope, temporary, options, words):
    assert words in opscope.error("run", *save(opscope, mlp()), *options)
    assert list(temporary.iterdir()) == []


def test_a_python_without_the_package_is_named(opscope):
    python = opscope.folder / "bare"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    message = opscope.error("run", *save(opscope, mlp()), *on("onnxruntime"), "--python", python)
    assert "No module named 'onnxruntime'" in message
    assert "--python" in message


def test_the_adapter_in_the_manual_works(opscope):
    manual = (ROOT / "docs/runtimes.md").read_text()
    (opscope.folder / "a.py").write_text(manual.partition("```python")[2].partition("```")[0])
    report = opscope.json("diff", *save(opscope, cnn()), *on("a.py"))
    assert (report["first_divergence"], len(report["tensors"])) == (None, 10)
    assert "steps()" in opscope.error("profile", "m.onnx", "-i", "in.npz", *on("a.py"))


@pytest.mark.parametrize("given", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_telemetry_is_off_unless_the_user_has_chosen(opscope, given):
    """This adapter loads no runtime."""
    (opscope.folder / "a.py").write_text(
        "from os import environ as e\n"
        "raise ValueError(e['ORT_DISABLE_TELEMETRY'] + e['OPENVINO_TELEMETRY_OPTOUT'])"
    )
    env = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key} | given
    assert opscope.error("run", *save(opscope, mlp()), *on("a.py"), env=env).endswith(
        "01" if given else "11"
    )
