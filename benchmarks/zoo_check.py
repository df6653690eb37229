"""Holds opscope to ONNX Runtime on the models that zoo_models.py makes, and times the two by turns.

Outputs must agree with ONNX Runtime's unoptimised ones. In a quantized model, one value that rounds
the other way moves many later ones, so there each node must agree on ONNX Runtime's own inputs.
`profile` and `dump` must work, `dump` must change no bit, and no reference kernel may hold over 5%
of a profile.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from catalog import COMMAND, inputs_path, opscope
from check_models import Tensors, every_tensor, relative_error
from peers import onnxruntime_run, onnxruntime_session
from turns import interleave, our_turn, timed

THREADS = 2
REFERENCE_SHARE = 0.05


def run(model: Path, feed: Tensors, scratch: Path) -> Tensors:
    np.savez(scratch / "in.npz", **feed)
    opscope("run", model, "-i", scratch / "in.npz", "-o", scratch / "out.npz")
    return dict(np.load(scratch / "out.npz"))


def with_unsigned_weights(model: Path) -> onnx.ModelProto:
    """The same numbers as uint8. Without VNNI, ONNX Runtime's uint8 by int8 products saturate."""
    proto = onnx.load(model)
    if not model.stem.startswith("int8") or model.stem.endswith("qdq"):
        return proto
    for weight in proto.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT8:
            shifted = np.asarray(onnx.numpy_helper.to_array(weight).astype(int) + 128, np.uint8)
            weight.CopyFrom(onnx.numpy_helper.from_array(shifted, weight.name))
    del proto.graph.value_info[:]
    return proto


def output_error(model: Path, feed: Tensors, scratch: Path) -> float:
    """A model with a cache runs for 32 steps from an empty one, each runtime on its own."""
    session = onnxruntime_session(with_unsigned_weights(model).SerializeToString(), optimize=False)
    names = [output.name for output in session.get_outputs()]
    past = [name for name in feed if name.startswith("past")]
    empty = {name: feed[name][:, :, :0] for name in past}
    feeds = [feed | empty, feed | empty]
    errors = []
    for step in range(32 if past else 1):
        if past:
            feeds = [each | {"mask": np.ones((1, step + 1), np.int64)} for each in feeds]
        ours = run(model, feeds[0], scratch)
        results = [[ours[name] for name in names], session.run(names, feeds[1])]
        errors += [relative_error(a, b) for a, b in zip(*results, strict=True)]
        for each, (logits, *cache) in zip(feeds, results if past else [], strict=False):
            each.update(zip(past, cache, strict=True), ids=logits.argmax(-1))
    return max(errors)


def agrees(model: Path, feed: Tensors, error: float, scratch: Path) -> bool:
    if not model.stem.startswith("int8"):
        return error <= (1e-2 if model.stem.startswith("float16") else 1e-4)
    unsigned = scratch / "unsigned.onnx"
    onnx.save(with_unsigned_weights(model), unsigned)
    np.savez(scratch / "theirs.npz", **every_tensor(unsigned, feed))
    arguments = ["diff", model, "-i", scratch / "in.npz", "--against", scratch / "theirs.npz"]
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True).returncode == 0


def dump_changes_nothing(model: Path, feed: Tensors, scratch: Path) -> bool:
    plain = run(model, feed, scratch)
    opscope("dump", model, "-i", scratch / "in.npz", "-o", scratch / "dump.npz")
    dumped = np.load(scratch / "dump.npz")
    return all(dumped[name].tobytes() == value.tobytes() for name, value in plain.items())


def slowest_reference(model: Path, inputs: Path) -> tuple[str, float]:
    """The op whose reference kernel holds the largest share of the steps' time."""
    report = json.loads(opscope("profile", model, "-i", inputs, "--runs", 6, "--format", "json"))
    shares: Counter[str] = Counter({"none": 0})
    for step in report["steps"]:
        if "reference" in step["kernel"] and step["op"] not in ("If", "Loop", "Scan"):
            shares[step["op"]] += step["median_us"] / report["run"]["steps_us"]
    return shares.most_common(1)[0]


def check(model: Path, rounds: int, scratch: Path) -> bool:
    inputs = inputs_path(model.parent, model.stem)
    feed = dict(np.load(inputs))
    error = output_error(model, feed, scratch)
    op, share = slowest_reference(model, inputs)
    problems = {
        "the outputs differ": not agrees(model, feed, error, scratch),
        "dumping changed an output": not dump_changes_nothing(model, feed, scratch),
        "a reference kernel is slow": share > REFERENCE_SHARE,
    }
    print(f"{model.stem:25} error {error:.1e}, reference {share:4.1%} ({op})", end="")
    if rounds:
        turns = [
            our_turn(model, inputs, ["--threads", THREADS]),
            timed(onnxruntime_run(model, feed, THREADS)),
        ]
        ours, theirs = interleave(turns, rounds)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        print(
            f"; {statistics.median(ours):.1f} ms, ONNX Runtime {statistics.median(theirs):.1f} ms, "
            f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            end="",
        )
    print("", *(problem for problem, found in problems.items() if found), sep="; ", flush=True)
    return not any(problems.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the benchmark models are")
    parser.add_argument("--models", nargs="+", default=["*"], metavar="GLOB")
    parser.add_argument("--rounds", type=int, default=7, help="of timing; 0 for none")
    args = parser.parse_args()
    results = []
    for pattern in args.models:
        for model in sorted((args.folder / "zoo").glob(f"{pattern}.onnx")):
            with tempfile.TemporaryDirectory() as scratch:
                results.append(check(model, args.rounds, Path(scratch)))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
