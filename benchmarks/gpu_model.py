"""The parts of gpu_check.py that need PyTorch, each run as a process of its own.

`export` writes one seeded model. `bench` times it at batch 1 in opscope, in eager PyTorch and in
PyTorch under CUDA Graphs, in interleaved rounds. Every time includes copying the inputs to the
device and the output back, from and to pinned memory.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from catalog import inputs_path, model_path
from networks import random_batch, save_batch, seeded, write_onnx
from turns import interleave, our_turn, timed

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def do_without_the_onnx_package() -> None:
    """The legacy exporter imports it only to attach onnxscript functions, and we have none."""
    for home in ("_internal.torchscript_exporter", "_internal"):
        module = sys.modules.get(f"torch.onnx.{home}.onnx_proto_utils")
        if module:
            vars(module)["_add_onnxscript_fn"] = lambda model_bytes, _opsets: model_bytes


def export(folder: Path, name: str) -> None:
    if not importlib.util.find_spec("onnx"):
        importlib.import_module("torch.onnx.utils")
        do_without_the_onnx_package()
    batch = random_batch(name)
    save_batch(inputs_path(folder, name), batch, rows=1)
    save_batch(inputs_path(folder, name, padded=True), batch, rows=2)
    write_onnx(seeded(name), batch, model_path(folder, name, "legacy"), "legacy")


class PyTorchRuns:
    def __init__(self, model: torch.nn.Module, inputs: Path, device: str, precision: str) -> None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = (
            precision == "tf32"
        )
        self.on_gpu = device != "cpu"
        dtype = DTYPES[precision]
        self.model = model.eval().to(device, dtype)
        self.host = [self.pinned(torch.from_numpy(value)) for value in np.load(inputs).values()]
        self.inputs = [x.to(device, dtype if x.is_floating_point() else x.dtype) for x in self.host]
        self.result = self.pinned(self.model(*self.inputs).float().cpu())

    def pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory() if self.on_gpu else tensor

    def with_copies(self, forward: Callable[[], torch.Tensor]) -> Callable[[], None]:
        def run() -> None:
            for destination, source in zip(self.inputs, self.host, strict=True):
                destination.copy_(source, non_blocking=True)
            self.result.copy_(forward().float())  # This waits for the device.

        return run

    def eager(self) -> Callable[[], None]:
        return self.with_copies(lambda: self.model(*self.inputs))

    def graphed(self) -> Callable[[], None]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.model(*self.inputs)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.model(*self.inputs)

        def replay() -> torch.Tensor:
            graph.replay()
            return output

        return self.with_copies(replay)


def bench(folder: Path, name: str, device: str, precision: str) -> int:
    inputs = inputs_path(folder, name)
    torch.set_grad_enabled(False)
    runs = PyTorchRuns(seeded(name), inputs, device, precision)
    options = ["--device", device, "--precision", precision]
    turns = {"opscope": our_turn(model_path(folder, name, "legacy"), inputs, options)}
    turns["eager"] = timed(runs.eager())
    if runs.on_gpu:
        try:
            turns["graphs"] = timed(runs.graphed())
        except RuntimeError as error:
            print(f"PyTorch could not capture this model: {str(error).splitlines()[0]}")
    times = dict(zip(turns, interleave(list(turns.values()), rounds=3), strict=True))
    ratios = {
        peer: statistics.median(b / a for a, b in zip(times["opscope"], each, strict=True))
        for peer, each in times.items()
    }
    for peer, each in times.items():
        print(f"{peer:8} {statistics.median(each):8.3f} ms, {ratios[peer]:.2f} x opscope's time")
    on_target = ratios["eager"] >= 2 and ratios.get("graphs", 1) >= 1
    if runs.on_gpu and not on_target:
        print("the target is 2 x for eager and 1 x for graphs")
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["export", "bench"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("name")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    args = parser.parse_args()
    if args.task == "bench":
        return bench(args.folder, args.name, args.device, args.precision)
    export(args.folder, args.name)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
