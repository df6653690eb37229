"""Holds `mix` to its goals on four real models, judged on samples that it never saw.

The sentences are from Python's own help, and the images are crops of scikit-image's photographs.
With --peers, NNCF's search gets the same goal for the ResNets.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import random
import re
import subprocess
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import skimage.data
import skimage.transform
import torch
import transformers
from catalog import COMMAND, model_path
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import float16
from zoo_models import Calibration, Call, export

Samples = list[dict[str, Any]]
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


def sentences(tokenizer: str, names: list[str]) -> Samples:
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]+(?: [a-z,]+){5,25}\.", text)))
    encode = transformers.AutoTokenizer.from_pretrained(tokenizer)
    encoded = [encode(each, return_tensors="np") for each in random.Random(0).sample(found, 100)]
    return [{name: each[name] for name in names} for each in encoded]


def crops(name: str) -> Samples:
    chooser = random.Random(0)
    samples = []
    for index in range(100):
        photo = getattr(skimage.data, PHOTOS[index // 3 % len(PHOTOS)])()
        side = chooser.randint(200, min(photo.shape[:2]))
        top, left = (chooser.randint(0, size - side) for size in photo.shape[:2])
        crop = skimage.transform.resize(photo[top : top + side, left : left + side], (224, 224))
        scaled = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        samples.append({name: scaled.transpose(2, 0, 1)[None].astype(np.float32)})
    return samples


def outputs(model: Path, samples: Samples, optimized: bool = True) -> list[Any]:
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return [session.run(None, each)[0] for each in samples]


def sqnr_db(found: list[Any], expected: list[Any]) -> float:
    ours, theirs = (
        np.concatenate([x.ravel() for x in each], dtype=float) for each in (found, expected)
    )
    return float(10 * np.log10(np.sum(theirs**2) / np.sum((ours - theirs) ** 2)))


def save(folder: Path, samples: Samples) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index}.npz", **sample)
    return folder


def opscope(*words: object) -> Any:
    command = [str(word) for word in (COMMAND, *words, "--format", "json")]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def mix(original: Path, to: object, data: Path, goal_db: float, *options: str) -> tuple[Path, Any]:
    path = data.with_suffix(".mixed.onnx")
    start = time.perf_counter()
    report = opscope(
        "mix", original, "--to", to, "--data", data, "--min-sqnr", goal_db, "-o", path, *options
    )
    print(
        f"{data.name}: {time.perf_counter() - start:.0f} s and {report['trials']} trials restore "
        f"{len(report['restored'])} nodes, and leave {report['low_share']:.1%} of the work low"
    )
    onnx.checker.check_model(path, full_check=True)
    return path, report


def gain_6_db(original: Path, low: Path, samples: Samples, data: Path) -> tuple[bool, Any]:
    """The first half of the samples is given, and the second judges."""
    given, unseen = samples[:50], samples[50:]
    goal_db = sqnr_db(outputs(low, given), outputs(original, given)) + 6
    mixed, report = mix(original, low, save(data, given), goal_db, "--runtime", "onnxruntime")
    expected = outputs(original, unseen)
    before, after = (sqnr_db(outputs(each, unseen), expected) for each in (low, mixed))
    print(f"  unseen, in ONNX Runtime: from {before:.2f} to {after:.2f} dB")
    return after >= before + 6, report


def minilm(folder: Path, _: argparse.Namespace) -> bool:
    hub = "Xenova/all-MiniLM-L6-v2"
    original, low = (
        Path(hf_hub_download(hub, f"onnx/{x}.onnx")) for x in ("model", "model_quantized")
    )
    samples = sentences(hub, ["input_ids", "attention_mask", "token_type_ids"])
    gained, report = gain_6_db(original, low, samples, folder / "minilm")
    return gained and len(report["restored"]) <= 10


def run_nncf(original: Path, samples: Samples, goal_db: float, path: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # Which switches its telemetry off.
    import nncf

    expected = outputs(original, samples)
    power = float(np.mean(np.square(expected)))

    def validate(model: onnx.ModelProto, indices: Any) -> tuple[float, list[float]]:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        errors = [session.run(None, samples[i])[0] - expected[i] for i in indices]
        scores = [1 - float(np.mean(error**2)) / power for error in errors]
        return float(np.mean(scores)), scores

    start = time.perf_counter()
    given = nncf.Dataset(range(50), lambda index: samples[index])
    theirs = nncf.quantize_with_accuracy_control(
        onnx.load(original), given, given, validate, max_drop=10 ** (-goal_db / 10)
    )
    seconds = time.perf_counter() - start
    onnx.save(theirs, path)
    print(
        f"  NNCF: {seconds:.0f} s, and {sqnr_db(outputs(path, samples[50:]), expected[50:]):.2f} dB"
    )


def resnet(model: str, folder: Path, args: argparse.Namespace) -> bool:
    original = model_path(args.folder, model, "legacy")
    samples = crops(onnx.load(original).graph.input[0].name)

    def quantized(name: str, excluded: list[str]) -> Path:
        quantization.quantize_static(
            original,
            folder / name,
            Calibration(iter(samples[:16])),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=excluded,
        )
        return folder / name

    low = quantized(f"{model}.qdq.onnx", [])
    gained, report = gain_6_db(original, low, samples, folder / model)

    # One pass ranks the layers by their harm, and the quantizer leaves out ever more of the first.
    # Optimisation is off, since it would quantize some of those again.
    ranking = opscope(
        "diff",
        original,
        "--against",
        low,
        "--sensitivity",
        "--by",
        "layer",
        "--data",
        folder / model,
    )
    ranked = [row["nodes"] for row in ranking["tensors"]]
    unseen = samples[50:]
    expected = outputs(original, unseen)
    goal_db = sqnr_db(outputs(low, unseen), expected) + 6
    for count in range(1, len(ranked) + 1):
        excluded = [node for layer in ranked[:count] for node in layer]
        path = quantized(f"{model}.excluded.onnx", excluded)
        if sqnr_db(outputs(path, unseen, optimized=False), expected) >= goal_db:
            break
    steps = opscope("inspect", original, "--plan", "-i", folder / f"{model}/0.npz", "--no-fuse")[
        "steps"
    ]
    restored = sum(step["flops"] for step in steps if set(step["nodes"]) & set(excluded))
    share = 1 - restored / sum(step["flops"] for step in steps)
    print(f"  a one-pass ranking restores {count} layers, and leaves {share:.1%} low")
    if args.peers:
        run_nncf(original, samples, report["min_sqnr_db"], folder / f"{model}.nncf.onnx")
    return bool(gained and report["low_share"] > share)


def flan_t5(folder: Path, args: argparse.Namespace) -> bool:
    hub = "google/flan-t5-small"
    samples = sentences(hub, ["input_ids", "attention_mask"])
    original = folder / "flan_t5.onnx"
    if not original.exists():
        encoder = transformers.T5EncoderModel.from_pretrained(hub, dtype=torch.float32)
        module = Call(encoder, lambda m, ids, mask: m(ids, mask).last_hidden_state)
        export(
            module,
            samples[0],
            original,
            dynamic_axes={x: {0: "batch", 1: "length"} for x in samples[0]},
        )
    mixed, report = mix(original, "fp16", save(folder / "flan_t5", samples[:50]), 40)

    # ONNX Runtime's CPU kernels widen float16, so ONNX's own evaluator shows what 16 bits give.
    unseen = samples[50:]
    expected = outputs(original, unseen)

    def in_16_bits(model: onnx.ModelProto) -> float:
        evaluator = onnx.reference.ReferenceEvaluator(model)
        with np.errstate(all="ignore"):
            return sqnr_db(
                [next(iter(evaluator.run(None, each))) for each in unseen[:4]], expected[:4]
            )

    plain = in_16_bits(float16.convert_float_to_float16(onnx.load(original), keep_io_types=True))
    strict = in_16_bits(onnx.load(mixed))
    widened = sqnr_db(outputs(mixed, unseen), expected)
    print(f"  unseen: from {plain:.1f} to {strict:.1f} dB; {widened:.1f} dB in ONNX Runtime")
    return bool(min(strict, widened) >= 40 and report["low_share"] >= 0.85)


def main() -> None:
    checks: dict[str, Any] = {"minilm": minilm, "flan_t5": flan_t5} | {
        name: functools.partial(resnet, name) for name in ("resnet18", "resnet50")
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are")
    parser.add_argument("--models", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--peers", action="store_true")
    args = parser.parse_args()
    (folder := args.folder / "mixing").mkdir(exist_ok=True)
    if missed := [name for name in args.models if not checks[name](folder, args)]:
        raise SystemExit(f"short of their goals: {', '.join(missed)}")


if __name__ == "__main__":
    main()
