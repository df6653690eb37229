"""The verbs' reports, dumps and exit codes."""

import csv
import io
import json
import os
import resource

import numpy as np
import pytest
from conftest import ROOT

EXAMPLE = ROOT / "examples/small_cnn.json"


def chain(names):
    return [("Neg", [before], name) for before, name in zip(["x", *names], names, strict=False)]


def manifest(folder):
    assert (folder / "_SUCCESS").exists()
    return json.loads((folder / "manifest.json").read_text())["tensors"]


def test_reports_have_their_fields_and_account_for_every_node(opscope):
    nodes = sorted(node["name"] for node in opscope.json("inspect", EXAMPLE)["nodes"])
    plan = opscope.json("inspect", EXAMPLE, "--plan")
    timing = opscope.json("time", EXAMPLE, "--number", 2, "--repeat", 3)
    profile = opscope.json("profile", EXAMPLE, "--runs", 3)
    for report in (plan, timing, profile):
        listed = [name for step in report["steps"] for name in step["nodes"]]
        assert sorted(listed + [node["name"] for node in report["elided"]]) == nodes
    assert all(step["number"] == 2 and len(step["samples_us"]) == 3 for step in timing["steps"])
    for step in profile["steps"]:
        assert step["ci95_us"][0] <= step["median_us"] <= step["ci95_us"][1]
        assert {"name", "op", "kernel", "device", "flops", "bytes"} <= set(step)
    assert {"plain_us", "profiled_us"} <= set(profile["run"])
    bench = opscope.json("bench", EXAMPLE, "--runs", 5)
    assert bench["median_us"] == sorted(bench["samples_us"])[2]


def test_time_logs_every_repeat_at_debug_level(opscope):
    log = opscope("time", opscope.graph(chain(["y"])), "--repeat", 2, "--log-level", "debug").stderr
    assert all(part in log for part in ("'y' repeat 0", "'y' repeat 1", "'y': number 10"))


@pytest.mark.parametrize("verb", ["time", "profile"])
def test_awkward_names_stay_text(opscope, verb):
    names = ['a"b', "c\\d", "e,f", "g\nh", "</script>", "=1+1", "模型", "\x1b[2J"]
    graph = opscope.graph(chain(names))
    assert [step["name"] for step in opscope.json(verb, graph)["steps"]] == names
    rows = csv.DictReader(io.StringIO(opscope(verb, graph, "--format", "csv").stdout), strict=True)
    assert [row["name"] for row in rows] == [name.replace("=", "'=") for name in names]
    assert "\x1b" not in opscope(verb, graph).stdout


@pytest.mark.parametrize("verb", ["inspect", "run", "time", "profile"])
def test_tables_fit_the_width(opscope, verb):
    table = opscope(verb, EXAMPLE, env=os.environ | {"COLUMNS": "72"}).stdout
    assert max(map(len, table.splitlines())) <= 72


def test_dump_gives_any_name_a_file_of_its_own_inside_the_folder(opscope):
    names = ["/enc/0/out", "a/b", "a_b", "A_B", "in:0", "../x", "n" * 300]
    np.save(opscope.folder / "x.npy", np.array([1, 2], "float32"))
    opscope("dump", opscope.graph(chain(names)), "-i", "x.npy", "-o", "out/dump")
    folder = opscope.folder / "out/dump"
    entries = manifest(folder)
    assert [entry["name"] for entry in entries] == names
    assert len({entry["file"].lower() for entry in entries}) == len(names)
    for i, entry in enumerate(entries, 1):
        assert (folder / entry["file"]).parent == folder
        assert np.load(folder / entry["file"]).tolist() == [(-1) ** i, 2 * (-1) ** i]


def test_dump_replaces_an_earlier_dump_and_nothing_else(opscope):
    graph = opscope.graph(chain(["a1", "a2", "b"]))
    folder = opscope.folder / "dump"
    opscope("dump", graph, "-o", "dump")
    (folder / "notes.txt").write_text("mine")
    opscope("dump", graph, "-o", "dump", "--only", "a*", "--until", "a1")
    (entry,) = manifest(folder)
    assert set(os.listdir(folder)) == {entry["file"], "manifest.json", "_SUCCESS", "notes.txt"}
    assert "expected a new or empty folder" in opscope.error("dump", graph, "-o", ".")


def test_a_failed_write_is_exit_3_and_loses_nothing(opscope):
    graph = opscope.graph(chain(["y"]), {"x": ["n"]})
    opscope("dump", graph, "--dim", "n=2", "-o", "dump")
    opscope("run", graph, "--dim", "n=2", "-o", "out.npz")
    before = {path: path.read_bytes() for path in opscope.folder.rglob("*") if path.is_file()}

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    for verb, target in (("dump", "dump"), ("run", "out.npz")):
        arguments = (verb, graph, "--dim", "n=9000", "-o", target)
        assert "cannot write" in opscope.error(*arguments, code=3, preexec_fn=small_disk)
    assert {p: p.read_bytes() for p in opscope.folder.rglob("*") if p.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "expected a verb"),
        (["rum", EXAMPLE], "found 'rum'"),
        (["run"], "MODEL"),
        (["run", "absent.json"], "absent.json"),
        (["run", "."], "found a folder"),
        (["run", EXAMPLE, "--what"], "--what"),
        (["run", EXAMPLE, "--device", "tpu"], "expected cpu, cuda or cuda:N"),
        (["run", EXAMPLE, "--threads", "-1"], "--threads"),
        (["run", EXAMPLE, "--shape", "image=1xa"], "expected a size, found 'a'"),
        (["run", EXAMPLE, "-o", "out.png"], ".npz"),
        (["run", EXAMPLE, "-o", "absent/out.npz"], "absent/out.npz"),
        (["time", EXAMPLE, "--number", "0"], "expected 1 or more"),
        (["time", EXAMPLE, "--node", "nothing"], "no node 'nothing'"),
        (["profile", EXAMPLE, "--format", "xml"], "table, json, csv, trace, html"),
    ],
)
def test_bad_usage_is_exit_2(opscope, arguments, expected):
    assert expected in opscope.error(*arguments)


def test_cuda_without_a_driver_or_a_device_is_exit_3(opscope):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    message = opscope.error("run", EXAMPLE, "--device", "cuda", code=3, env=hidden)
    assert any(cause in message for cause in ("driver", "built without CUDA"))


def test_tuning_choices_are_saved_by_cpu_and_threads_and_then_used(opscope):
    def kernel_of_stem(*options):
        done = opscope("inspect", EXAMPLE, "--plan", "--format", "json", *options)
        (stem,) = (step for step in json.loads(done.stdout)["steps"] if step["name"] == "stem")
        return stem["kernel"].split("/")[0], done.stderr

    path = opscope.folder / "small_cnn.tuning.json"
    report = opscope.json("tune", EXAMPLE, "--threads", 1)["choices"]
    assert all(choice["us"] <= choice["default_us"] for choice in report)
    opscope("tune", EXAMPLE, "--threads", 2, "-o", path)
    saved = json.loads(path.read_text())
    assert len(saved["choices"]) == 2 * len(report) == 8
    for choice in saved["choices"]:
        if choice["step"] == "Conv [1,3,128,128] [8,3,3,3] -> [1,8,128,128]":
            choice["kernel"] = "highway.winograd2"
    path.write_text(json.dumps(saved))
    assert kernel_of_stem("--threads", 2, "--tuning", path)[0] == "highway.winograd2"
    kernel, log = kernel_of_stem("--threads", 3, "--tuning", path)
    assert kernel == "highway.conv"
    assert "no choices" in log
    assert 'expected "opscope-tuning"' in opscope.error(
        "tune", EXAMPLE, "-o", opscope.graph(chain("y"))
    )
