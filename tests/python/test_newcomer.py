"""What a newcomer types first: the README's commands, each verb's example, and the Tab key."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from conftest import BIN, ROOT
from decoders import Llama
from onnx_text import write_model
from onnx_tools import quantize_file
from PIL import Image

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def write_stand_ins(opscope):
    """Small models and inputs, under the names that the README has for real ones."""
    random = np.random.default_rng(0)

    def weights(shape):
        return ", ".join(f"{x:.3f}" for x in random.normal(size=shape).ravel())

    first = f"-300, {weights(95)}"  # Whose one large value leaves the others few levels.
    write_model(
        opscope,
        f"""g (float[1, 3, 8, 8] x) => (float[1, 4, 8, 8] y)
        <float[32, 3, 1, 1] v = {{{first}}}, float[4, 32, 1, 1] w = {{{weights(128)}}}>
        {{ [first] a = Conv(x, v) [relu] b = Relu(a) [second] y = Conv(b, w) }}""",
        name="resnet18.onnx",
    )
    samples = [{"x": random.random((1, 3, 8, 8), "float32")} for _ in range(8)]
    (opscope.folder / "crops").mkdir()
    for i, sample in enumerate(samples):
        np.savez(opscope.folder / f"crops/{i}.npz", **sample)
    np.savez(opscope.folder / "image.npz", **samples[0])
    quantize_file(opscope.folder / "resnet18.onnx", opscope.folder / "resnet18.qdq.onnx", samples)
    write_model(opscope, "g (float[2] x) => (float[2] y) { y = Mul(x, x) }", name="t5.onnx")
    np.savez(opscope.folder / "in.npz", x=np.float32([1, -500]))
    (opscope.folder / "smollm2").mkdir()
    write_model(opscope, Llama(positions=256).model("builder"), name="smollm2/model.onnx")


def test_the_readmes_commands_print_what_it_shows(opscope):
    write_stand_ins(opscope)
    jobs = re.findall(r"\$ opscope (.*)\n([^`]*)```", (ROOT / "README.md").read_text())
    assert len(jobs) == 5
    for command, shown in jobs:
        words = shlex.split(command)
        printed = opscope(*words, code=int(words[0] == "diff")).stdout
        # The words that begin its lines of prose. The rows of a table are the model's own.
        for opening in re.findall(r"^ *((?:[A-Z][a-z]*|==|step|module) [a-z]*)", shown, re.M):
            assert opening in printed, command


def test_the_readmes_python_runs(package):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert b"Plain run" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)


def test_the_manuals_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}

    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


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
