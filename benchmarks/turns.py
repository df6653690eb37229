"""Timing several runtimes in turns, so that a machine's drift falls on all of them alike."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from catalog import opscope

TURN_SECONDS = 0.5
WARM_UP_RUNS = 1
SETTLE_SECONDS = 0.2  # For the threads of the last turn to stop spinning.

Turn = Callable[[int], float]  # The median milliseconds of so many runs.


def our_turn(model: Path, inputs: Path, options: Sequence[object]) -> Turn:
    def turn(runs: int) -> float:
        counts = ["--runs", runs, "--warmup", WARM_UP_RUNS, "--format", "json"]
        report = json.loads(opscope("bench", model, "-i", inputs, *options, *counts))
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


def interleave(
    turns: list[Turn], rounds: int, seconds: float = TURN_SECONDS, settle: float = SETTLE_SECONDS
) -> list[list[float]]:
    """Each runtime's time in each round. They take turns at going first."""
    runs = max(3, round(1000 * seconds / turns[0](1)))
    times: list[list[float]] = [[] for _ in turns]
    for first in range(rounds):
        for offset in range(len(turns)):
            index = (first + offset) % len(turns)
            time.sleep(settle)
            times[index].append(turns[index](runs))
    return times
