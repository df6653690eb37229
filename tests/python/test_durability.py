"""Dumps and checkpoints under kills, a full disk and rival writers."""

import json
import random
import resource
import subprocess
import time

import numpy as np
import pytest
import xxhash
from conftest import BIN

NAMES = [f"t{i}" for i in range(1, 13)]


@pytest.fixture
def start(opscope):
    """Starts a writer whose every tensor is filled with `value`."""
    nodes = [("Abs", [before], name) for before, name in zip(["x", *NAMES], NAMES, strict=False)]
    save = {"op": "checkpoint_save", "domain": "opscope", "inputs": NAMES, "outputs": []}
    opscope.graph(nodes, {"x": ["n"]}, "dump.json")
    for name, attrs in (
        ("series", {"keep_last": 3}),
        ("overwrite", {"start": 0, "overwrite": True}),
    ):
        node = save | {"attrs": {"dir": "out", **attrs}}
        opscope.graph([*nodes, node], {"x": ["n"]}, f"{name}.json", outputs=["t12"])

    def run(kind, value, size=2000, **options):
        np.save(opscope.folder / f"x{value}.npy", np.full(size, value, "float32"))
        verb = ["dump", "-o", "out/0"] if kind == "dump" else ["run", "--checkpoint-root", "."]
        command = [BIN / "opscope", *verb, f"{kind}.json", "-i", f"x{value}.npy"]
        return subprocess.Popen(
            command,
            cwd=opscope.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            **options,
        )

    return run


def complete_folders(opscope):
    """The value in each folder that reads as complete, once that is shown to be whole."""
    values = {}
    for mark in opscope.folder.glob("out/*/_SUCCESS"):
        entries = json.loads((mark.parent / "manifest.json").read_text())["tensors"]
        assert [entry["name"] for entry in entries] == NAMES
        files = [mark.parent / entry["file"] for entry in entries]
        assert [xxhash.xxh3_64_hexdigest(file.read_bytes()) for file in files] == [
            entry["xxh3"] for entry in entries
        ]
        (values[int(mark.parent.name)],) = np.unique([np.load(file) for file in files])
    return values


def wait_until_writing(opscope, process):
    before = set(opscope.folder.glob("out/*/.opscope-partial-*"))
    while (
        process.poll() is None and not set(opscope.folder.glob("out/*/.opscope-partial-*")) - before
    ):
        time.sleep(0.0002)


@pytest.mark.parametrize(("kind", "kills"), [("dump", 80), ("overwrite", 40), ("series", 80)])
def test_a_kill_never_leaves_a_false_whole_or_harms_an_earlier_one(opscope, start, kind, kills):
    assert start(kind, 0).wait() == 0
    (opscope.folder / "out/0/notes.txt").write_text("mine")
    process = start(kind, 1)
    wait_until_writing(opscope, process)
    began = time.monotonic()
    assert process.wait() == 0
    span = time.monotonic() - began

    moments = random.Random(1)
    value = killed = 1
    while killed <= kills:
        value += 1
        before = complete_folders(opscope)
        process = start(kind, value)
        wait_until_writing(opscope, process)
        time.sleep(moments.uniform(0, span))
        process.kill()
        assert process.wait() in (0, -9), process.stderr.read()
        killed += process.returncode == -9
        after = complete_folders(opscope)
        if kind == "series":
            kept = sorted(before)[-2:] if value in after.values() else sorted(before)[-3:]
            assert all(after.get(serial) == before[serial] for serial in kept)
        else:
            assert after[0] in (before[0], value)

    assert start(kind, 0).wait() == 0
    assert (opscope.folder / "out/0/notes.txt").read_text() == "mine"
    if kind != "series":  # The next writer has cleared up.
        assert len(list((opscope.folder / "out/0").iterdir())) == len(NAMES) + 3


@pytest.mark.parametrize("kind", ["dump", "overwrite", "series"])
def test_a_full_disk_is_exit_3_and_harms_nothing(opscope, start, kind):
    assert start(kind, 1).wait() == 0
    before = sorted(opscope.folder.glob("out/**/*"))
    for limit, size in ((4096, 2000), (512, 2)):  # A tensor does not fit, and then the manifest.
        process = start(
            kind,
            2,
            size,
            preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n)),
        )
        assert process.wait() == 3
        assert b"cannot write" in process.stderr.read()
        assert complete_folders(opscope) == {0: 1}
        assert sorted(opscope.folder.glob("out/**/*")) == before


@pytest.mark.parametrize("kind", ["dump", "overwrite", "series"])
def test_rival_writers_never_mix(opscope, start, kind):
    for first in range(0, 20, 2):
        rivals = [start(kind, first), start(kind, first + 1)]
        assert [(rival.wait(), rival.stderr.read()) for rival in rivals] == [(0, b"")] * 2
        values = list(complete_folders(opscope).values())
        assert (
            {first, first + 1} <= set(values) if kind == "series" else values[0] - first in (0, 1)
        )


def test_a_file_that_was_changed_is_never_overwritten(opscope, start):
    assert start("dump", 1).wait() == 0
    mine = opscope.folder / "out/0/00000_t1.npy"
    mine.write_text("mine now")
    assert start("dump", 2).wait() == 0
    assert mine.read_text() == "mine now"
    assert complete_folders(opscope) == {0: 2}
