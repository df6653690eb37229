"""Options and the environment: recorded in reports, and never ignored without a word."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import BIN, ROOT
from servers import serving

EXAMPLE = ROOT / "examples/small_cnn.json"
STEM = "Conv [1,3,128,128] [8,3,3,3] -> [1,8,128,128]"


@pytest.mark.parametrize("verb", ["profile --runs 1", "bench --runs 1", "time --repeat 1"])
def test_a_report_records_its_options_and_seed(opscope, verb):
    graph = opscope.graph([("Neg", ["x"], "y")])
    given = ["--seed", 2**64 - 1, "--disable-fusion", "bias", "--emulate", "bf16"]
    report = opscope.json(*verb.split(), graph, *given, "--save-inputs", "in.npz")
    assert report["seed"] == 2**64 - 1
    assert report["machine"]["flush_to_zero"] is False
    assert report["options"] == {
        "kernels": "fast",
        "fuse": False,
        "disabled_fusions": ["bias"],
        "precision": "fp32",
        "emulate": "bf16",
        "tuning": "",
    }
    assert opscope.json(*verb.split(), graph, "-i", "in.npz")["seed"] is None


def test_compare_says_how_two_saved_profiles_were_set_up_differently(opscope):
    graph = opscope.graph([("Neg", ["x"], "y")])
    opscope("profile", graph, "--budget-ms", 1, "-o", "a.json")
    opscope("profile", graph, "--runs", 1, "--no-fuse", "--seed", 2**64 - 1, "-o", "b.json")
    assert opscope.json("report", "a.json")["run"]["budget_ms"] == 1
    done = opscope("compare", "a.json", "b.json", "--threshold", 1e12, "--threads", 1)
    assert "the options differ: the defaults before, --no-fuse after" in done.stdout
    assert f"the seed differs: 0 before, {2**64 - 1} after" in done.stdout
    assert "ignored for saved profiles: --threads" in done.stderr
    # An older profile's are unknown, not the defaults.
    shutil.copy(ROOT / "tests/released/v1/reports/profile.json", opscope.folder / "old.json")
    assert opscope.json("report", "old.json")["options"] is None
    assert "options" not in opscope("compare", "old.json", "b.json", "--threshold", 1e12).stdout


def test_a_group_names_all_of_its_kernels(opscope):
    steps = [
        {"name": name, "op": "Conv", "kernel": kernel, "median_us": 1, "module": "m"}
        for name, kernel in [("a", "onednn.conv/jit"), ("b", "highway.conv"), ("c", "highway.conv")]
    ]
    steps.append({"name": "d", "op": "Relu", "kernel": "k/v", "median_us": 1, "module": "m"})
    (opscope.folder / "p.json").write_text(json.dumps({"steps": steps}))
    groups = opscope.json("report", "p.json", "--group-by", "op")["steps"]
    assert [group["kernel"] for group in groups] == ["highway.conv, onednn.conv", "k/v"]
    assert (
        opscope.json("report", "p.json", "--group-by", "module")["steps"][0]["op"] == "Conv, Relu"
    )
    titles, conv = opscope("report", "p.json", "--group-by", "op").stdout.splitlines()[2:4]
    assert titles.split()[:2] == ["op", "kernel"]
    assert conv.split()[:3] == ["Conv", "2", "kernels"]


def test_a_spec_refuses_options_that_are_for_a_model(opscope):
    spec = ROOT / "examples/vectors.json"
    assert opscope("vectors", spec, "-o", "v", "--seed", 1, "--only", "basic").stderr == ""
    for option in (["--no-fuse"], ["--dim", "n=1"], ["--threads", 1], ["--type", "int16"]):
        message = opscope.error("vectors", spec, "-o", "w", *option)
        assert f"{option[0]} is for a model, and needs --node or --all" in message
    assert not (opscope.folder / "w").exists()


def test_a_tuning_choice_that_is_not_used_gets_a_warning(opscope):
    def warnings(*verb):
        log = opscope(*verb, EXAMPLE, "--threads", 1, "--tuning", "t.json").stderr
        return [line for line in log.splitlines() if "warning" in line]

    opscope("tune", EXAMPLE, "--threads", 1, "-o", "t.json")
    assert warnings("run") == []
    saved = json.loads((opscope.folder / "t.json").read_text())
    (stem,) = (choice for choice in saved["choices"] if choice["step"] == STEM)
    stem["kernel"] = "highway.depthwise"
    saved["choices"].append(stem | {"step": "Conv [9] [9] -> [9]"})
    (opscope.folder / "t.json").write_text(json.dumps(saved))
    for verb in (["run"], ["inspect", "--plan"], ["bench", "--runs", 2], ["check"]):
        unmet, declined = warnings(*verb)
        assert unmet.endswith("matches 1 of 5 choices: 'Conv [9] [9] -> [9]'")
        assert f"'{STEM}' runs on highway.conv" in declined


@pytest.mark.skipif(
    BIN.parent.name == "sanitize",
    reason="with Clang, oneDNN's own OpenMP binds the thread before ours can see the CPUs",
)
def test_binding_threads_does_not_change_their_number(opscope):
    def threads(**variables):
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
        done = opscope("bench", graph, "--runs", 1, "--format", "json", env=plain | variables)
        return json.loads(done.stdout)["threads"]

    graph = opscope.graph([("Neg", ["x"], "y")])
    cpus = sorted(os.sched_getaffinity(0))
    unbound = threads()
    assert threads(OMP_PROC_BIND="true") == unbound
    assert threads(OMP_PLACES="cores", OMP_PROC_BIND="spread") == unbound
    assert threads(GOMP_CPU_AFFINITY=" ".join(map(str, cpus))) == unbound
    assert threads(OMP_PLACES=f"{{{cpus[0]}}}") == 1
    assert threads(OMP_THREAD_LIMIT="1") == 1


def test_nor_does_it_for_the_processes_that_we_start(opscope, monkeypatch):
    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=opscope.folder)

    pytest.importorskip("opscope", reason="built without Python")
    bench = ["bench", opscope.graph([("Neg", ["x"], "y")]), "--runs", "1"]
    unbound = opscope.json(*bench)["threads"]
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert json.loads(python("-m", "opscope", *bench, "--format", "json"))["threads"] == unbound
    sweep = "import opscope; print(opscope.sweep('g.json', runs=1).report[0].threads)"
    assert int(python("-c", sweep)) == unbound
    if (BIN.parent / "lib/libopscope_remote.so").exists():
        with serving(opscope.folder) as server:
            assert opscope.json(*bench, "--remote", server.address)["threads"] == unbound
