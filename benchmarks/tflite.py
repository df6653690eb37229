"""Times .tflite models on one thread, in turns with LiteRT and its XNNPACK delegate.

Each side is given its inputs once, and then called again and again. The time of a call from Python
that does nothing is taken off LiteRT's, since ours is measured in C++.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from catalog import opscope
from turns import Turn, interleave, our_turn, timed

MODELS = {
    "anomaly detection": "ad01_int8",
    "keyword spotting": "kws_ref_model",
    "image classification": "pretrainedResnet_quant",
    "visual wake words": "vww_96_int8",
    "DeepLabV3, uint8": "deeplabv3_mnv2_dm05_pascal_quant",
    "BlazeFace, float16 weights": "face_detection_short_range",
}
TARGET = 1.2


def their_turn(model: Path, inputs: Path) -> Turn:
    interpreter = Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    values = np.load(inputs)
    for each in interpreter.get_input_details():
        name = each["name"] or f"tensor#{each['index']}"
        interpreter.set_tensor(each["index"], values[name])
    native = interpreter._interpreter  # Without the checks that invoke() makes in Python.
    work, idle = timed(native.Invoke), timed(native.NumSubgraphs)
    return lambda runs: work(runs) - idle(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are")
    parser.add_argument("--models", nargs="+", help="file names without .tflite")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    models = {name: name for name in arguments.models} if arguments.models else MODELS
    print("| Model | opscope, µs | LiteRT, µs | Ratio |\n|---|---:|---:|---:|")
    ratios = []
    for title, name in models.items():
        model = arguments.folder / f"{name}.tflite"
        with tempfile.TemporaryDirectory() as folder:
            inputs = Path(folder) / "inputs.npz"
            opscope("run", model, "--save-inputs", inputs)
            turns = [our_turn(model, inputs, ["--threads", 1]), their_turn(model, inputs)]
            ours, theirs = interleave(turns, arguments.rounds, seconds=0.2, settle=0)
        ratios.append(statistics.median(b / a for a, b in zip(ours, theirs, strict=True)))
        times = [f"{1000 * statistics.median(each):,.1f}" for each in (ours, theirs)]
        print(f"| {title} | {times[0]} | {times[1]} | {ratios[-1]:.2f} |", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}; the target is {TARGET}")


if __name__ == "__main__":
    main()
