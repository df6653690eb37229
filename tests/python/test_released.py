"""What version 1 stored still opens, and programs written against it still work.

In the sample graph, x = [1, 2] gives h = x w = [5, 0], t = 2 Relu(h + [1, -1]) = [12, 0], and
y = 4 t. In the other, c = 3 x and y = Sqrt(c).
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import BIN, ROOT
from servers import serving
from test_loading import outputs

V1 = ROOT / "tests/released/v1"


@pytest.fixture
def v1(opscope):
    shutil.copytree(V1, opscope.folder, dirs_exist_ok=True)
    np.savez(opscope.folder / "in.npz", x=np.array([[1, 2]], "float32"), again=True)
    np.save(opscope.folder / "c.npy", np.array([0, 3, 12, -27], "float32").reshape(1, 1, 2, 2))
    return opscope


@pytest.fixture
def api():
    return pytest.importorskip("opscope", reason="built without Python")


def test_the_graph_the_dump_and_the_reproducer(v1):
    assert outputs(v1, "graph.json", "-i", "in.npz") == {"y": [48, 0]}
    report = v1.json("diff", "graph.json", "-i", "in.npz", "--against", "dump")
    assert (len(report["tensors"]), report["unmatched"], report["only_reference"]) == (10, [], [])
    assert outputs(v1, "reproducer/model.json", "-i", "reproducer/inputs.npz")["c"] == [
        0,
        9,
        36,
        -81,
    ]
    v1("dump", "conv.json", "-o", "dump")  # An old dump can be replaced.


def test_checkpoints_and_saved_states(v1, api):
    load = {
        "op": "checkpoint_load",
        "domain": "opscope",
        "outputs": ["x"],
        "attrs": {"dir": "series"},
    }
    assert outputs(v1, v1.graph([load], {}), "--checkpoint-root", ".") == {"x": [2, 12]}
    executor = api.DebugExecutor(api.Model.load(V1 / "graph.json"))
    executor.resume(V1 / "state")
    assert executor.get_output("y").tolist() == [[48, 0]]


def test_tuning_files_specs_and_kept_data(v1):
    v1("tune", "conv.json", "-o", "tuning.json", "--threads", 2)
    (old,) = json.loads((V1 / "tuning.json").read_text())["choices"]
    assert old in json.loads((v1.folder / "tuning.json").read_text())["choices"]
    assert len(v1.json("vectors", "spec.json", "-o", "vectors", "--seed", 99)["cases"]) == 8
    # The largest kept input is 3.99, at a scale of 0.5 and a zero point of 1.
    assert np.load(v1.folder / "vectors/kept/outputs.npz")["output"].item() == 9
    assert np.load(v1.folder / "vectors/dense/outputs.npz")["output"].item() == 1 * 3 + 2 * 4


def is_within(old, new, values):
    if isinstance(old, dict):
        return all(key in new and is_within(old[key], new[key], values) for key in old)
    if isinstance(old, list) and (values or old and isinstance(old[0], dict)):
        pairs = list(zip(old, new, strict=False))
        return (len(old) == len(new) or not values) and all(is_within(*p, values) for p in pairs)
    return old == new or not values


@pytest.mark.parametrize("path", sorted((V1 / "reports").iterdir()), ids=lambda path: path.stem)
def test_reports_open_whole(api, path):
    names = {
        "profile": "Profile",
        "comparison": "Comparison",
        "tune": "TuningReport",
        "timers": "TimerReport",
    }
    kind = getattr(api, names.get(path.stem, f"{path.stem.title()}Report"))
    assert is_within(
        json.loads(path.read_text()), json.loads(kind.from_json(path.read_text()).to_json()), True
    )


def test_todays_reports_have_every_field(v1):
    np.savez(v1.folder / "zeros.npz", c=np.zeros((1, 1, 2, 2), "float32"))
    for name, code, *verb in [
        ("bench", 0, "bench", "--runs", 3),
        ("timing", 0, "time"),
        ("profile", 0, "profile", "--runs", 6, "--samples", "--metrics", "page_faults"),
        ("diff", 1, "diff", "--against", "zeros.npz"),
        ("check", 1, "check"),
        ("tune", 0, "tune"),
    ]:
        today = v1(*verb, "conv.json", "-i", "c.npy", "--format", "json", code=code).stdout
        old = json.loads((V1 / f"reports/{name}.json").read_text())
        assert is_within(old, json.loads(today), False), name
    assert "conv" in v1("report", "reports/profile.json").stdout


def test_a_sweep_takes_up_its_case(v1, api):
    (kept,) = (V1 / "sweep").iterdir()
    table = api.sweep(v1.folder / "conv.json", runs=6, save=v1.folder / "sweep")
    assert table.started.tolist() == [json.loads(kept.read_text())["started"]]


def test_every_flag_is_still_there(opscope):
    for verb, *flags in map(str.split, (V1 / "flags.txt").read_text().splitlines()):
        assert set(flags) <= set(re.findall(r"-[\w-]+", opscope(verb, "--help").stdout))


@pytest.mark.parametrize(
    "program",
    [[BIN / "opscope-released-v1"], [sys.executable, V1 / "api.py"]],
    ids=["c++", "python"],
)
def test_a_program_that_uses_the_whole_api(tmp_path, program, request):
    if len(program) > 1:
        request.getfixturevalue("api")
    with contextlib.ExitStack() as stack:
        has_server = (BIN.parent / "lib/libopscope_remote.so").exists()
        address = [stack.enter_context(serving(tmp_path)).address] if has_server else []
        subprocess.run([*program, V1, tmp_path, *address], check=True)
