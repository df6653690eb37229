"""ONNX's own backend tests, through the command, on the fast and on the reference kernels.

Every case runs that uses only the default domain, and whose inputs and outputs are tensors of
our dtypes. One that is listed in remaining.txt must fail, and any other must pass.
"""

import os
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

HERE = Path(__file__).parent
COMMAND = Path(os.environ.get("OPSCOPE_BUILD", HERE.parents[1] / "build/release")) / "bin/opscope"
NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
WIDENED = {"BFLOAT16": np.float32, "INT4": np.int8, "UINT4": np.uint8}  # As .npz holds them.
WIDENED |= {f"FLOAT8{kind}": np.float32 for kind in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")}
PLAIN = {getattr(TensorProto, name) for name in (*NAMES.split(), *WIDENED)}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_plain(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= PLAIN and all(node.domain in ("", "ai.onnx") for node in nodes_of(graph))


def read_files(case):
    """Fills in a case that is a folder, as the node tests once were."""
    folder = Path(case.model_dir)
    case.model = onnx.load(folder / "model.onnx")
    case.data_sets = (
        [map(onnx.load_tensor, sorted(data.glob(f"{kind}_*.pb"))) for kind in ("input", "output")]
        for data in sorted(folder.glob("test_data_set_*"))
    )
    return case


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    NODE = load_model_tests(kind="node")
STORED = load_model_tests(kind="simple")
if old := os.environ.get("OPSCOPE_OLD_ONNX"):  # `./dev conformance` sets it.
    for suite in ("pytorch-converted", "pytorch-operator"):
        STORED += load_model_tests(f"{old}/onnx/backend/test/data", suite)
CASES = {case.name: case for case in (*NODE, *map(read_files, STORED)) if is_plain(case)}
LINES = (HERE / "remaining.txt").read_text().splitlines()
REMAINING = dict(line.split(maxsplit=1) for line in LINES if line and not line.startswith("#"))
# These write out Log(ReduceSum(Exp(x))), and expect digits that the sum's own dtype cannot hold.
# The `log_softmax` fusion keeps them. The reference kernels go node by node, and cannot.
FUSED_ONLY = re.compile("test_logsoftmax_small_log_probability_.*_expanded(_ver18)?")


def as_proto(value):
    return value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))


def assert_matches(found, stored, case):
    """With the tolerances of ONNX's own runner."""
    expected, rtol = numpy_helper.to_array(stored), case.rtol
    expected = expected.astype(
        WIDENED.get(TensorProto.DataType.Name(stored.data_type), expected.dtype)
    )
    if stored.data_type == TensorProto.BFLOAT16:
        rtol = max(rtol, 2**-6)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol, case.atol)
    else:
        np.testing.assert_array_equal(found, expected)


def marked(name):
    reason = REMAINING.get(name)
    marks = [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)] if reason else []
    return pytest.param(name, marks=marks)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all cases, since pytest looks at every earlier folder to name the next."""
    return tmp_path_factory.mktemp("case")


@pytest.mark.parametrize("name", [marked(name) for name in sorted(CASES)])
def test_case(name, folder):
    case = CASES[name]
    graph = case.model.graph
    onnx.save(case.model, folder / "model.onnx")
    weights = {each.name for each in graph.initializer}
    names = [each.name for each in graph.input if each.name not in weights]
    for inputs, outputs in case.data_sets:
        command = [COMMAND.resolve(), "run", "model.onnx", "-o", "out.npz"]
        for i, (input_name, value) in enumerate(zip(names, inputs, strict=True)):
            onnx.save_tensor(as_proto(value), folder / f"{i}.pb")
            command.append(f"--input={input_name}={i}.pb")
        expected = dict(zip((each.name for each in graph.output), outputs, strict=True))
        for kernels in ("fast",) if FUSED_ONLY.fullmatch(name) else ("fast", "reference"):
            (folder / "out.npz").unlink(missing_ok=True)
            done = subprocess.run(
                [*command, "--kernels", kernels],
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=60,
            )
            if done.returncode not in (0, 2):  # Not even a listed case may do that.
                raise RuntimeError(f"exit code {done.returncode}: {done.stderr}")
            assert done.returncode == 0, done.stderr
            with np.load(folder / "out.npz") as found:
                for output, value in expected.items():
                    assert_matches(found[output], as_proto(value), case)


def test_counts():
    assert sum(case.kind == "node" for case in CASES.values()) >= 2099
    assert sum(case.kind.startswith("pytorch") for case in CASES.values()) == (117 if old else 0)
    assert set(REMAINING) <= set(CASES)
    excused = ("ImageDecoder", "NumPy's random generator")
    assert sum(not any(word in why for word in excused) for why in REMAINING.values()) <= 10
