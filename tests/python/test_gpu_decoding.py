"""A tiny decoder on the simulated GPU, whose judge is the CPU, as NumPy is the CPU's."""

import subprocess

import numpy as np
import pytest
from conftest import BIN
from decoders import Llama
from onnx_text import write_model

FORMS = ["builder", "export", "heads", "attention", "merged"]


def decode(opscope, llama, form, precision, inputs, tokens=6):
    """Every step is on the device, a token is one recording, and growing changes no bit."""
    write_model(opscope, llama.model(form), name="m.onnx")
    np.savez(opscope.folder / "in.npz", **inputs)
    command = [BIN / "opscope-run-cases", "sim", precision, "m.onnx", "in.npz", str(tokens)]
    done = subprocess.run(command, cwd=opscope.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("llama", "precision"),
    [(Llama(), "fp32"), (Llama(), "fp16"), (Llama(dtype=np.float16), "float16")],
)
def test_a_padded_batch(opscope, form, llama, precision):
    ids = np.array([[5, 900, 17, 64, 333], [0, 0, 0, 64, 333]])
    decode(opscope, llama, form, precision, {"input_ids": ids, "attention_mask": np.sign(ids)})


@pytest.mark.parametrize(
    "llama",
    [
        Llama(bits=4),
        Llama(bits=8),
        Llama(heads=7, kv_heads=1, size=20, inner=75, vocabulary=901),
    ],
)
def test_other_weights_and_widths(opscope, llama):
    decode(opscope, llama, "builder", "fp32", {"input_ids": np.array([[5, 900, 17, 64, 333]])})


@pytest.mark.parametrize("form", ["builder", "export"])
def test_a_given_past_grows_beyond_one_chunk_of_keys(opscope, form):
    random = np.random.default_rng(0)
    past = {
        f"past_key_values.{i}.{kind}": random.standard_normal((1, 2, 508, 16), np.float32)
        for i in (0, 1)
        for kind in ("key", "value")
    }
    decode(opscope, Llama(positions=600), form, "fp32", {"input_ids": np.array([[5, 9]]), **past})
