"""What a verb writes: never over its inputs, never half of a pair, never under a false name."""

import json
import os
import resource
import shutil

import numpy as np
import onnx
import pytest
from conftest import ROOT
from test_loading import outputs


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(opscope, words, **options):
    before = contents(opscope.folder)
    message = opscope.error(*words.split(), **options)
    assert contents(opscope.folder) == before
    return message


def scalar_graph(opscope, op, weight, name, **more):
    constants = {"w": {"dtype": "float32", "shape": [1], "data": [weight]}}
    return opscope.graph([(op, ["x", "w"], "y")], {"x": [1]}, name, constants=constants, **more)


@pytest.fixture
def files(opscope):
    """g.json, with g.safetensors, is x + 2."""
    folder = opscope.folder
    opscope("convert", scalar_graph(opscope, "Add", 2, "add.json"), "-o", "g.json")
    np.savez(folder / "in.npz", x=np.float32([3]))
    np.savez(folder / "w.npz", w=np.float32([4]))
    np.savez(folder / "ref.npz", y=np.float32([5]))
    (folder / "map.json").write_text('{"y": "y"}')
    (folder / "link.json").symlink_to("g.json")
    os.link(folder / "g.json", folder / "hard.json")
    (folder / "here").symlink_to(".")
    shutil.copy(ROOT / "tests/released/v1/tuning.json", folder / "t.json")
    shutil.copy(ROOT / "tests/released/v1/reports/profile.json", folder / "p.json")
    return opscope


def test_no_verb_writes_over_a_file_that_it_reads(files):
    files("convert", "g.json", "-o", "m.onnx")
    external = {"save_as_external_data": True, "location": "e.safetensors", "size_threshold": 0}
    onnx.save(onnx.load(files.folder / "m.onnx"), files.folder / "m.onnx", **external)
    files("dump", "g.json", "-o", "dump")
    files("extract", "g.json", "--node", "y", "-o", "case")
    files("extract", "g.json", "--node", "y", "-o", "r.onnx")
    files("vectors", "g.json", "--node", "y", "-o", "v")
    shutil.copy(files.folder / "in.npz", files.folder / "v/y/inputs.npz")
    for words in [
        *(f"{verb} g.json -o g.json" for verb in ["run", "inspect", "convert", "bench", "time"]),
        *(f"{verb} g.json -o g.json" for verb in ["profile", "tune", "diff", "check"]),
        *(f"run g.json -o {name}" for name in ["link.json", "hard.json", "here/./g.json"]),
        "run link.json -o g.json",
        "run g.json -o g.safetensors",
        "run g.json --save-inputs g.safetensors",
        "dump g.json -o g.safetensors",
        "convert g.json -o g.graph",
        "run m.onnx -o e.safetensors",
        "convert m.onnx -o e.json",
        "run g.json -i in.npz -o in.npz",
        "run g.json -i x=in.npz --save-inputs in.npz",
        "run g.json --params w.npz -o w.npz",
        "inspect g.json --tuning t.json -o t.json",
        "diff g.json --against ref.npz --save-inputs ref.npz",
        "diff add.json --against g.json --save-inputs g.safetensors",
        "diff g.json --against add.json -o add.json",
        "diff g.json --against ref.npz --map map.json -o map.json",
        "diff g.json --against dump -o dump/manifest.json",
        "diff g.json --against dump --save-inputs dump/00000_y.npy",
        "compare add.json g.json --save-inputs g.safetensors",
        "compare p.json p.json -o p.json",
        "report p.json --group-by op -o p.json",
        "dump g.json -i dump/00000_y.npy -o dump",
        "extract case/model.onnx --node y -o case",
        "extract g.json -i r.inputs.npz --node y -o r.json",
        "extract g.json -i in.npz --node y -o g.JSON",
        "vectors g.json -i v/y/inputs.npz --node y -o v",
    ]:
        assert "this command reads" in refusal(files, words), words
    assert "two outputs" in refusal(files, "run g.json -o a.npz --save-inputs ./a.npz")


def test_a_spec_keeps_the_files_that_it_names(opscope):
    case = {"name": "a", "op": "softmax", "shape": [1, 4]}
    (opscope.folder / "spec.json").write_text(json.dumps({"cases": [case]}))
    opscope("vectors", "spec.json", "-o", "v")
    opscope("vectors", "spec.json", "-o", "v", "--regenerate", "all")
    cases = [case | {"name": "b", "input": "v/a/input.txt"}, case]
    (opscope.folder / "spec.json").write_text(json.dumps({"cases": cases}))
    assert "this command reads" in refusal(opscope, "vectors spec.json -o v --regenerate all")
    opscope("vectors", "spec.json", "-o", "v")


def test_a_verb_may_replace_its_own_earlier_results(files):
    for _ in range(2):
        files("convert", "add.json", "-o", "g.json")
        files("run", "g.json", "-o", "out.npz", "--save-inputs", "saved.npz")
        files("dump", "g.json", "-o", "dump", "--format", "json")
        files("diff", "g.json", "--against", "dump", "-o", "dump/report.json")
        files("extract", "g.json", "--node", "y", "-o", "r.json")
        files("tune", "g.json", "--tuning", "t.json", "-o", "t.json")
    (files.folder / "g.json").unlink()
    files("convert", "add.json", "-o", "g.json")


def test_weights_do_not_replace_a_file_of_someone_elses(files):
    files("run", "g.json", "-o", "mine.safetensors")
    assert "does not belong" in refusal(files, "convert g.json -o mine.json")
    # Version 1 did not mark its weights, but its graph names them.
    graph = files.graph([("Add", ["x", "y"], "z")], name="mine.json", params="mine.safetensors")
    files("convert", "g.json", "-o", graph)
    assert outputs(files, graph, "-i", "in.npz") == {"y": [5]}


@pytest.mark.parametrize("verb", ["convert", "extract --node y"])
def test_a_failure_after_the_weights_leaves_the_old_pair(files, verb):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    graph = json.loads((files.folder / scalar_graph(files, "Mul", 10, "mul.json")).read_text())
    graph["nodes"][0]["metadata"] = "long " * 2000
    (files.folder / "mul.json").write_text(json.dumps(graph))
    words = f"{verb} mul.json -o g.json"
    assert "cannot write" in refusal(files, words, code=3, preexec_fn=small_disk)
    assert outputs(files, "g.json", "-i", "in.npz") == {"y": [5]}
    files(*words.split())
    assert outputs(files, "g.json", "-i", "in.npz") == {"y": [30]}
    assert not list(files.folder.glob(".opscope*"))


@pytest.mark.parametrize(
    "words",
    [
        "convert -o c.pt",
        "convert -o c.TFLite",
        "convert -o c.safetensors",
        "profile -o p.pdf",
        "bench -o b.npz",
        "bench -o b.html",
        "check --format csv -o c.xlsx",
        "run -o out.pt",
        "run --save-inputs in.pt",
        "tune -o t.csv",
        "dump -o d.npy",
        "extract --node y -o r.pt",
        "vectors --node y -o v.h",
    ],
)
def test_a_name_that_promises_another_format_is_refused_before_any_work(opscope, words):
    verb, rest = words.split(" ", 1)
    assert words.split()[-1] in refusal(opscope, f"{verb} absent.json {rest}")


def test_only_run_and_dump_save_a_graphs_checkpoints(opscope):
    save = {"name": "save", "op": "checkpoint_save", "domain": "opscope", "attrs": {"dir": "s"}}
    nodes = [save | {"inputs": ["x"], "outputs": ["t"]}, ("MatMul", ["t", "w"], "y")]
    weights = {"w": {"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]}}
    graph = opscope.graph(nodes, {"x": [1, 2]}, constants=weights)
    for words in [
        "vectors --node y -o v",
        "extract --node y -o r",
        "inspect --plan",
        "bench --runs 1",
        "time --number 1",
        "profile --runs 1",
        "compare --runs 1 --vs=--no-fuse --threshold 1e9",
        "tune",
        "check",
        "diff",
        "diff --sensitivity",
    ]:
        opscope(*words.split(), graph, "--checkpoint-root", "root")
        assert not (opscope.folder / "root").exists(), words
    opscope("run", graph, "--checkpoint-root", "root")
    assert os.listdir(opscope.folder / "root/s") == ["0"]
