"""The parts of gpu_check.py that need PyTorch, each run as a process of its own.

`export` writes one seeded model. `bench` gets it ready in opscope and in its peers, at batch 1 and
32, says "ready", and waits for a line before it times them in interleaved rounds. Inputs and
outputs stay in the device's memory, and every run is waited for.
"""

from __future__ import annotations

import argparse
import copy
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from catalog import COMMAND, gpu_model_path, inputs_path
from networks import Batch, random_batch, save_batch, seeded, write_onnx
from turns import Turn, interleave, timed

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
BATCHES = (1, 32)


def in_float16(batch: Batch) -> Batch:
    return {key: x.astype(np.float16) if x.dtype.kind == "f" else x for key, x in batch.items()}


def export(folder: Path, stem: str) -> None:
    name = stem.removesuffix("_half")
    model, batch = seeded(name), random_batch(name)
    if stem != name:
        model, batch = model.half(), in_float16(batch)
    save_batch(inputs_path(folder, stem), batch, rows=1)
    save_batch(inputs_path(folder, stem, padded=True), batch, rows=2)
    path = gpu_model_path(folder, stem)
    write_onnx(model, batch, path, path.suffixes[0][1:])


def our_turn(model: Path, inputs: Path, device: str, precision: str) -> Turn:
    program = COMMAND.with_name("opscope-gpu-turns")
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [program, model, inputs, device, precision], stdin=pipe, stdout=pipe, text=True
    )

    def turn(runs: int) -> float:
        assert process.stdout
        print(runs, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return turn


def graphed(forward: Callable[[], object]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward()
    stream = torch.cuda.current_stream()

    def run() -> None:
        graph.replay()
        stream.synchronize()

    return run


def on_onnxruntime(model: Path, batch: Batch, device: str) -> Callable[[], None]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise RuntimeError(f"it has no {provider}")
    session = onnxruntime.InferenceSession(model, providers=[provider])
    binding = session.io_binding()
    for key, value in batch.items():
        binding.bind_ortvalue_input(key, onnxruntime.OrtValue.ortvalue_from_numpy(value, device))
    binding.bind_output("output", device)
    return lambda: session.run_with_iobinding(binding)


def peer_turns(
    model: torch.nn.Module, path: Path, batch: Batch, device: str, dtype: torch.dtype
) -> dict[str, Turn]:
    """Each at its best: channels-last, with cuDNN's search, and compiled with frozen weights."""
    import torch._inductor.config

    torch._inductor.config.freezing = True
    torch.backends.cudnn.benchmark = True
    arranged: Any = copy.deepcopy(model).eval().to(device, dtype)
    arranged.to(memory_format=torch.channels_last)
    inputs = [torch.from_numpy(x).to(device) for x in batch.values()]
    inputs = [
        x.to(dtype, memory_format=torch.channels_last) if x.is_floating_point() else x
        for x in inputs
    ]
    compiled = torch.compile(arranged, dynamic=False)
    makers: dict[str, Callable[[], Callable[[], object]]] = {
        "onnxruntime": lambda: on_onnxruntime(path, batch, device)
    }
    if device == "cpu":
        makers["eager"] = lambda: lambda: arranged(*inputs)
    else:
        makers["graphs"] = lambda: graphed(lambda: arranged(*inputs))
        makers["compiled"] = lambda: graphed(lambda: compiled(*inputs))
    turns = {}
    for peer, make in makers.items():
        try:
            turns[peer] = timed(make())
        except Exception as error:  # A peer that cannot run is left out, with its reason.
            print(f"{peer} does not run: {str(error).strip().splitlines()[0]}", file=sys.stderr)
    HELD.append((arranged, compiled, inputs))
    return turns


HELD: list[object] = []  # A graph reads its weights and inputs, but does not keep them.


def bench(folder: Path, name: str, device: str, precision: str) -> None:
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    stem = f"{name}_half" if precision == "fp16" else name
    path, model = gpu_model_path(folder, stem), seeded(name)
    contests = {}
    for size in BATCHES:
        batch = {key: x.repeat(size, 0) for key, x in np.load(inputs_path(folder, stem)).items()}
        inputs = folder / f"{stem}.{size}.npz"
        save_batch(inputs, batch, size)
        contests[size] = {
            "opscope": our_turn(path, inputs, device, "fp32" if stem != name else precision),
            **peer_turns(model, path, batch, device, DTYPES[precision]),
        }
        contests[size]["opscope"](1)
    print("ready", flush=True)
    input()
    results = {}
    for size, turns in contests.items():
        times = interleave(list(turns.values()), rounds=5, seconds=0.05, settle=0)
        results[size] = dict(zip(turns, map(statistics.median, times), strict=True))
    print(json.dumps(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["export", "bench"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("name")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=DTYPES, default="fp16")
    args = parser.parse_args()
    if args.task == "bench":
        bench(args.folder, args.name, args.device, args.precision)
    else:
        export(args.folder, args.name)


if __name__ == "__main__":
    main()
