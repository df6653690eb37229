"""Prints opscope's latency beside ONNX Runtime's, from interleaved rounds.

In each round every runtime takes a turn of about half a second on the same model and inputs. A
round's ratio is that of the turns' medians, and the table gives the median over the rounds.
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from catalog import EXPORTERS, argument_parser, inputs_path, model_path, opscope
from peers import VERSIONS, onnxruntime_session

TURN_SECONDS = 0.5
WARM_UP_RUNS = 3
SETTLE_SECONDS = 0.2  # For the threads of the last turn to stop spinning.

Turn = Callable[[int], float]  # The median milliseconds of so many runs.


def our_turn(model: Path, inputs: Path, threads: int) -> Turn:
    def turn(runs: int) -> float:
        options = ["--threads", threads, "--runs", runs, "--warmup", WARM_UP_RUNS]
        report = json.loads(opscope("bench", model, "-i", inputs, *options, "--format", "json"))
        return float(report["median_us"]) / 1000

    return turn


def timed(run: Callable[[], object]) -> Turn:
    def turn(runs: int) -> float:
        samples = []
        for _ in range(WARM_UP_RUNS + runs):
            start = time.perf_counter()
            run()
            samples.append(time.perf_counter() - start)
        return 1000 * statistics.median(samples[WARM_UP_RUNS:])

    return turn


def onnxruntime_turn(model: Path, inputs: Path, threads: int) -> Turn:
    session = onnxruntime_session(model, threads)
    feed = dict(np.load(inputs))
    return timed(lambda: session.run(None, feed))


def interleave(turns: list[Turn], rounds: int) -> list[list[float]]:
    """Each runtime's time in each round. They take turns at going first."""
    runs = max(5, round(1000 * TURN_SECONDS / turns[0](1)))
    times: list[list[float]] = [[] for _ in turns]
    for first in range(rounds):
        for offset in range(len(turns)):
            index = (first + offset) % len(turns)
            time.sleep(SETTLE_SECONDS)
            times[index].append(turns[index](runs))
    return times


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--exporter", choices=EXPORTERS, default="legacy")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    print(f"Batch 1, {args.threads} threads, {args.rounds} rounds, {args.exporter} exporter")
    print(
        f"{'ms':12} {'opscope':>8} {'ORT ' + VERSIONS['ONNX Runtime']:>11}  ours / theirs (range)"
    )
    medians = []
    for name in args.models:
        case = model_path(args.folder, name, args.exporter), inputs_path(args.folder, name)
        turns = [make(*case, args.threads) for make in (our_turn, onnxruntime_turn)]
        ours, theirs = interleave(turns, args.rounds)
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        medians.append(statistics.median(ratios))
        print(
            f"{name:12} {statistics.median(ours):8.1f} {statistics.median(theirs):11.1f}  "
            f"{medians[-1]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )
    print(f"{'geometric mean':33} {statistics.geometric_mean(medians):.2f}")


if __name__ == "__main__":
    main()
