"""ONNX's own backend tests, through the command, on the fast and on the reference kernels.

Every case runs that uses only the default domain and plain numeric tensors. One that is listed in
remaining.txt must fail, and any other must pass.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

HERE = Path(__file__).parent
COMMAND = Path(os.environ.get("OPSCOPE_BUILD", HERE.parents[1] / "build/release")) / "bin/opscope"
DATA = Path(onnx.__file__).parent / "backend/test/data"
NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
PLAIN = {getattr(TensorProto, name) for name in NAMES.split()}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_plain(folder):
    graph = onnx.load(folder / "model.onnx").graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= PLAIN and all(node.domain in ("", "ai.onnx") for node in nodes_of(graph))


SUITES = {
    suite: [folder for folder in sorted((DATA / suite).iterdir()) if is_plain(folder)]
    for suite in ("node", "pytorch-converted", "pytorch-operator")
}
LINES = (HERE / "remaining.txt").read_text().splitlines()
REMAINING = dict(line.split(maxsplit=1) for line in LINES if line and not line.startswith("#"))


def run_case(folder, kernels, out):
    """With the tolerances of ONNX's own runner."""
    graph = onnx.load(folder / "model.onnx").graph
    weights = {each.name for each in graph.initializer}
    names = [each.name for each in graph.input if each.name not in weights]
    stated = (
        json.loads((folder / "data.json").read_text()) if (folder / "data.json").exists() else {}
    )
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = [f"--input={name}={data}/input_{i}.pb" for i, name in enumerate(names)]
        options = [*inputs, "--kernels", kernels, "-o", out]
        done = subprocess.run(
            [COMMAND, "run", folder / "model.onnx", *options],
            capture_output=True,
            text=True,
            timeout=60,
        )
        if done.returncode not in (0, 2):  # Not even a listed case may do that.
            raise RuntimeError(f"exit code {done.returncode}: {done.stderr}")
        assert done.returncode == 0, done.stderr
        found = np.load(out)
        for i, output in enumerate(graph.output):
            stored = onnx.load_tensor(data / f"output_{i}.pb")
            expected = numpy_helper.to_array(stored)
            rtol = stated.get("rtol", 1e-3)
            if stored.data_type == TensorProto.BFLOAT16:
                expected, rtol = expected.astype(np.float32), max(rtol, 2**-6)
            assert (found[output.name].dtype, found[output.name].shape) == (
                expected.dtype,
                expected.shape,
            )
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(
                    found[output.name], expected, rtol, stated.get("atol", 1e-7)
                )
            else:
                np.testing.assert_array_equal(found[output.name], expected)


def marked(folder):
    reason = REMAINING.get(folder.name) if folder.parent.name == "node" else None
    marks = [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)] if reason else []
    return pytest.param(folder, id=f"{folder.parent.name}/{folder.name}", marks=marks)


@pytest.mark.parametrize("folder", [marked(each) for suite in SUITES.values() for each in suite])
def test_case(folder, tmp_path):
    for kernels in ("fast", "reference"):
        run_case(folder, kernels, tmp_path / "out.npz")


def test_counts():
    assert [len(suite) for suite in SUITES.values()] == [1524, 82, 35]
    assert set(REMAINING) <= {folder.name for folder in SUITES["node"]}
    assert len(SUITES["node"]) - len(REMAINING) >= 1480
