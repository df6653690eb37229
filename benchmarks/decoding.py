"""Times a language model from decoder_models.py beside ONNX Runtime GenAI and llama.cpp.

Each runtime generates 64 tokens greedily, on two threads, in a new process, once untimed and once
timed. They take turns, and a ratio is the median of the rounds'. Start-up is one token after a
prompt of 8: for opscope the whole process, and for its peer what follows Python's imports.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from catalog import decoder_folder, decoder_parser, opscope
from startup import process

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read at import.

import onnxruntime_genai as genai

TOKENS = 64
THREADS = 2
Generate = Callable[[list[int], int], float]  # Returns the clock's time at the first token.


def open_genai(folder: Path) -> Generate:
    genai.disable_telemetry_events()
    config = genai.Config(str(folder))
    config.overlay(
        json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}})
    )
    model = genai.Model(config)

    def generate(prompt: list[int], count: int) -> float:
        options = genai.GeneratorParams(model)
        options.set_search_options(
            max_length=len(prompt) + count, min_length=len(prompt) + count, do_sample=False
        )
        generator = genai.Generator(model, options)
        generator.append_tokens(prompt)
        generator.generate_next_token()
        first = time.perf_counter()
        for _ in range(count - 1):
            generator.generate_next_token()
        return first

    return generate


def open_llama_cpp(path: Path) -> Generate:
    import llama_cpp as api

    options = api.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = 2048, THREADS, THREADS
    model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
    context = api.llama_init_from_model(model, options)
    vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def top_after(tokens: list[int]) -> int:
        held = (api.llama_token * len(tokens))(*tokens)
        if api.llama_decode(context, api.llama_batch_get_one(held, len(tokens))) != 0:
            raise SystemExit("llama.cpp failed")
        return int(
            np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), (vocabulary,)).argmax()
        )

    def generate(prompt: list[int], count: int) -> float:
        api.llama_memory_clear(api.llama_get_memory(context), False)
        token, first = top_after(prompt), time.perf_counter()
        for _ in range(count - 1):
            token = top_after([token])
        return first

    return generate


def be_the_peer(path: Path, length: int, count: int) -> None:
    """Prints the seconds from the imports to the first token, and a second generation's rates."""
    start = time.perf_counter()
    generate = (open_genai if path.is_dir() else open_llama_cpp)(path)
    prompt = np.random.default_rng(0).integers(3, 30_000, length).tolist()
    loaded = generate(prompt, count) - start
    start = time.perf_counter()
    first = generate(prompt, count)
    print(loaded, length / (first - start), (count - 1) / (time.perf_counter() - first))


def peer(path: Path, length: int, count: int = TOKENS) -> list[float]:
    program = (
        f"from decoding import *; be_the_peer(Path({str(path.resolve())!r}), {length}, {count})"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return [float(word) for word in done.stdout.split()]


def our_options(folder: Path, length: int, count: int = TOKENS) -> list[object]:
    return [folder, "--shape", f"input_ids=1x{length}", "--decode", count, "--threads", THREADS]


def ours(folder: Path, length: int) -> list[float]:
    report = json.loads(
        opscope(
            "bench", *our_options(folder, length), "--runs", 1, "--warmup", 0, "--format", "json"
        )
    )
    return [0, report["prefill_tokens_per_s"], report["decode_tokens_per_s"]]


def print_rates(folder: Path, length: int, rounds: int) -> None:
    gguf = folder.parent / "q4_0.gguf"
    turns = [lambda: ours(folder, length), lambda: peer(folder, length)]
    if folder.name == "int4" and gguf.exists():
        turns.append(lambda: peer(gguf, length))
    rates = np.zeros((rounds, len(turns), 3))
    for first in range(rounds):
        for index in np.roll(range(len(turns)), first):
            rates[first, index] = turns[index]()
    for phase, name in ((1, "prefill"), (2, "decode")):
        own, *others = rates[:, :, phase].T
        cells = "".join(f"{np.median(each):9.1f} {np.median(own / each):6.2f}" for each in others)
        print(f"{folder.name:5} {length:6} {name:8} {np.median(own):8.1f}{cells}", flush=True)


def print_costs(folder: Path, rounds: int) -> None:
    starts = [
        (process("run", *our_options(folder, 8, 1))[0], peer(folder, 8, 1)[0])
        for _ in range(rounds)
    ]
    own, theirs = (1000 * statistics.median(side) for side in zip(*starts, strict=True))
    print(
        f"{folder.name}: first token with loading {own:.0f} ms,",
        f"GenAI {theirs:.0f} ms, ratio {own / theirs:.2f}",
    )
    sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    weights = sum(path.stat().st_size for path in folder.glob("model.onnx*"))
    for length in (128, 1024):
        cache = (
            (length + TOKENS)
            * 8
            * sizes["num_hidden_layers"]
            * sizes["num_key_value_heads"]
            * sizes["head_size"]
        )
        peak = 1024 * process("run", *our_options(folder, length))[1]
        print(
            f"  prompt of {length}: peak {peak / 2**20:.0f} MiB,",
            f"{peak / (weights + cache):.2f} x the weights and the cache",
        )
    run = json.loads(opscope("profile", *our_options(folder, 128), "--format", "json"))["phases"][
        1
    ]["run"]
    print(
        f"  observing a token costs {100 * run['observer_us'] / run['plain_us']:.1f}%", flush=True
    )


def main() -> None:
    parser = decoder_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--forms", nargs="+", default=["int4", "fp32"], choices=["int4", "int8", "fp16", "fp32"]
    )
    args = parser.parse_args()
    print("      prompt tokens/s  opscope    GenAI  ratio     Q4_0  ratio")
    for form in args.forms:
        for length in (128, 1024):
            print_rates(decoder_folder(args) / form, length, args.rounds)
    for form in args.forms:
        print_costs(decoder_folder(args) / form, args.rounds)


if __name__ == "__main__":
    main()
