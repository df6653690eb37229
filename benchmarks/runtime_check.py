"""Checks `--runtime` on real models.

mapping  At least 97% of the kernels' time, layout changes aside, is traced to nodes, and each
         convolution and product is in exactly one step. On the six models and the zoo.
diff     It finds nothing in the six models, in float32.
bench    It is within 3% of a plain loop in a process of its own, in each side's fastest round.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from catalog import COMMAND, EXPORTERS, argument_parser, inputs_path, model_path
from turns import interleave

THREADS = 2
OPTIONS = {"onnxruntime": [], "openvino": ["--runtime-option", "INFERENCE_PRECISION_HINT=f32"]}
PRODUCTS = ("Conv", "ConvTranspose", "ConvInteger", "Gemm", "MatMul", "MatMulInteger")
SESSIONS = {
    "onnxruntime": "from peers import *; session = onnxruntime_session(model, {threads})\n"
    "run = lambda: session.run(None, feed)",
    "openvino": "sys.modules['openvino_telemetry'] = None; import openvino\n"
    "config = {{'INFERENCE_PRECISION_HINT': 'f32', 'INFERENCE_NUM_THREADS': {threads}}}\n"
    "request = openvino.Core().compile_model(model, 'CPU', config).create_infer_request()\n"
    "run = lambda: request.infer(feed)",
}
Case = tuple[Path, Path]  # A model and its inputs.


def on_runtime(verb: str, case: Case, runtime: str, *more: object) -> tuple[Any, str]:
    """The report, or None if there is none, and the messages."""
    words = [verb, case[0], "-i", case[1], "--threads", THREADS, "--format", "json", *more]
    words += ["--runtime", runtime, "--python", sys.executable, *OPTIONS[runtime]]
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else None, done.stderr.strip()


def check_mapping(case: Case, runtime: str) -> tuple[bool, str]:
    profile, message = on_runtime("profile", case, runtime, "--runs", 3)
    if profile is None:
        return f".onnx: {runtime}: " in message, f"refused: {message[-90:]}"
    steps = profile["steps"]
    work_us = sum(step["median_us"] for step in steps if step["nodes"] or step["op"] != "Copy")
    traced = 1 - profile["run"]["unmapped_us"] / work_us
    uses = Counter(node for step in steps for node in step["nodes"])
    lost = [
        each["name"]
        for each in profile["elided"]
        if each["op"].removeprefix("QLinear") in PRODUCTS and each["reason"] == "not run"
    ]
    lost += [node for node, count in uses.items() if count > 1]
    # A kernel with two has taken one that is another's, unless it is attention or a whole body.
    for step in steps:
        held = [op for op in step["ops"] if op.removeprefix("QLinear") in PRODUCTS]
        op = step["attributes"]["runtime_op"]
        held = held or [op for op in step["ops"] if op == "BatchNormalization"]  # Run as a Conv.
        if op in (*PRODUCTS, "Convolution", "FullyConnected", "FusedConv") and len(held) != 1:
            lost += [] if step.get("part_of") else [step["name"]]
    note = f"; misplaced: {len(lost)}, such as {lost[0]}" if lost else ""
    return traced >= 0.97 and not lost, f"{traced:7.2%} traced, in {len(steps)} steps{note}"


def check_diff(case: Case, runtime: str) -> tuple[bool, str]:
    report, message = on_runtime("diff", case, runtime)
    if report is None:
        return False, message
    first = report["first_divergence"]
    return (
        not first,
        f"{len(report['tensors'])} tensors; {first or 'quiet'} {report['warnings'] or ''}",
    )


def plain_loop_ms(case: Case, runtime: str, runs: int) -> float:
    program = (
        "import sys, numpy; from turns import timed\n"
        "model, feed = sys.argv[1], dict(numpy.load(sys.argv[2]))\n"
        f"{SESSIONS[runtime].format(threads=THREADS)}\n"
        f"timed(run)(2); print(timed(run)({runs}))"
    )
    command = [sys.executable, "-c", program, *(str(path.resolve()) for path in case)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def check_bench(case: Case, runtime: str, rounds: int) -> tuple[bool, str]:
    def ours(runs: int) -> float:
        return float(on_runtime("bench", case, runtime, "--runs", runs)[0]["median_us"]) / 1000

    own, plain = interleave([ours, lambda runs: plain_loop_ms(case, runtime, runs)], rounds)
    ratio = min(own) / min(plain)
    by_round = sorted(a / b for a, b in zip(own, plain, strict=True))
    spread = f"{statistics.median(by_round):.3f}, from {by_round[0]:.2f} to {by_round[-1]:.2f}"
    return abs(ratio - 1) <= 0.03, f"{ratio:.3f} x a plain loop; by round {spread}"


def cases_for(check: str, args: argparse.Namespace) -> list[Case]:
    exporters = EXPORTERS[:1] if check == "bench" else EXPORTERS
    six = [
        (model_path(args.folder, name, exporter), inputs_path(args.folder, name))
        for name in args.models
        for exporter in exporters
    ]
    zoo = (
        sorted(args.folder.glob(f"zoo/{args.zoo or '*'}.onnx"))
        if args.zoo or check == "mapping"
        else []
    )
    return ([] if args.zoo else six) + [(path, inputs_path(path.parent, path.stem)) for path in zoo]


def main() -> None:
    parser = argument_parser(__doc__)
    checks: dict[str, Callable[[Case, str], tuple[bool, str]]] = {
        "mapping": check_mapping,
        "diff": check_diff,
        "bench": lambda case, runtime: check_bench(case, runtime, args.rounds),
    }
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--runtimes", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--zoo", metavar="GLOB", help="only these models of the zoo")
    parser.add_argument("--rounds", type=int, default=21)
    args: argparse.Namespace = parser.parse_args()
    failures = 0
    for check in args.checks:
        for case in cases_for(check, args):
            for runtime in args.runtimes:
                passed, text = checks[check](case, runtime)
                failures += not passed
                print(
                    f"{check:8}{case[0].stem:34}{runtime:12}{'' if passed else 'FAILED':7}{text}",
                    flush=True,
                )
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
