"""What a newcomer types first: the README's commands, each verb's example, and the Tab key."""

import os
import re
import shlex
import subprocess

import numpy as np
import pytest
from conftest import BIN, ROOT
from onnx_text import write_model
from PIL import Image

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def test_each_verbs_example_works(opscope):
    model = """g (float[batch, 3, 8, 8] x) => (float[batch, 2, 8, 8] y)
        <float[2, 3, 1, 1] w = {1, 2, 3, -4, 5, 6}> { [conv1] c = Conv(x, w) [relu] y = Relu(c) }"""
    for name in ("model", "old", "new"):
        write_model(opscope, model, name=f"{name}.onnx")
    (opscope.folder / "samples").mkdir()
    random = np.random.default_rng(0)
    for name in ("x", *(f"samples/{i}" for i in range(4))):
        np.save(opscope.folder / name, random.random((1, 3, 8, 8), "float32"))
    Image.new("RGB", (8, 8)).save(opscope.folder / "photo.jpg")
    opscope("run", "model.onnx", "-i", "x.npy", "-o", "expected.npz")
    verbs = re.findall(r"^  (\w+) ", opscope("--help").stdout, re.MULTILINE)
    assert {"inspect", "serve", "completion"} < set(verbs)
    for verb in verbs:
        (example,) = re.findall(r"Example:\s+(opscope .*)", opscope(verb, "--help").stdout)
        words = shlex.split(example.partition(">>")[0])[1:]
        assert words[0] == verb
        if verb == "compare":  # Whose verdict is noise's to give.
            words += ["--runs", 5, "--threshold", 100_000]
        if verb != "serve":
            opscope(*words)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("opscope di", ["diff"]),
        ("opscope co", ["convert", "compare", "completion"]),
        ("opscope profile m.onnx --gr", ["--group-by"]),
        ("opscope profile  m.onnx --group-by ", ["op", "shape", "module"]),
        ("opscope run --precision f", ["fp32", "fp16"]),
        ("opscope completion ", ["bash", "zsh", "fish"]),
        ("opscope run -o ", []),
        ("opscope run mod", []),
        ("opscope none --", []),
        ("", []),
    ],
)
def test_completion_offers(opscope, line, expected):
    assert opscope("--complete", env=os.environ | {"COMP_LINE": line}).stdout.split() == expected
    assert list(opscope.folder.iterdir()) == []


def test_bash_takes_the_completion(opscope):
    script = 'eval "$(opscope completion bash)"; complete -p opscope'
    shown = subprocess.check_output(["bash", "-c", script], env=ENVIRONMENT, text=True)
    assert "-C 'opscope --complete'" in shown
