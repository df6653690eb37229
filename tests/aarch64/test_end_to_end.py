"""The cross-compiled command, under qemu, against ONNX Runtime on this machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read at import.
ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/python"))


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1"])  # Only the second has dot products.
@pytest.mark.parametrize(
    ("model", "kernel", "tolerance"),
    [("float.onnx", "highway.conv", 1e-5), ("int8.onnx", "highway.int8_conv", 0.01)],
)
def test_a_model_runs(tmp_path, cpu, model, kernel, tolerance):
    import onnx
    from onnx_tools import quantize_file, session

    def opscope(*arguments):
        emulator = ["qemu-aarch64", "-cpu", cpu, "-L", os.environ["OPSCOPE_SYSROOT"]]
        command = [*emulator, ROOT / "build/aarch64/bin/opscope", *arguments]
        return subprocess.check_output(command, cwd=tmp_path)

    feed = {"image": np.random.default_rng(0).normal(size=(1, 3, 128, 128)).astype("float32")}
    np.savez(tmp_path / "in.npz", **feed)
    opscope("convert", ROOT / "examples/small_cnn.json", "-o", "float.onnx")
    quantize_file(tmp_path / "float.onnx", tmp_path / "int8.onnx", [feed])
    opscope("run", model, "-i", "in.npz", "-o", "out.npy")
    (expected,) = session(onnx.load(tmp_path / model)).run(None, feed)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=tolerance)
    profile = json.loads(opscope("profile", model, "--runs", "1", "--format", "json"))
    assert kernel in {step["kernel"].partition("/")[0] for step in profile["steps"]}
