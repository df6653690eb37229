"""Prints opscope's latency beside ONNX Runtime's and OpenVINO's, from interleaved rounds.

In each round every runtime takes a turn of about half a second on the same model and inputs. A
round's speed-up is the faster peer's median over ours. The table gives the medians over the rounds,
and the speed-up's range.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import math
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from catalog import add_case_options, argument_parser, chosen_cases
from peers import PEERS
from turns import interleave, our_turn, timed


def measure(model: Path, one: Path, args: argparse.Namespace) -> list[list[float]]:
    """Our time in each round, then each peer's."""
    feed: dict[str, Any] = {
        name: np.repeat(value, args.batch, axis=0) for name, value in np.load(one).items()
    }
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder) / "inputs.npz"
        np.savez(inputs, **feed)
        turns = [
            our_turn(model, inputs, ["--threads", args.threads, "--precision", args.precision])
        ]
        for make in PEERS.values():
            try:
                turns.append(timed(make(model, feed, args.threads, args.precision)))
            except RuntimeError:  # OpenVINO refuses some of the QOperator forms.
                turns.append(lambda _runs: math.inf)
        return interleave(turns, args.rounds)


def mean_speedup(speedups: Iterable[float]) -> float:
    """The geometric mean over the files that the peer ran, or NaN if it refused them all."""
    return statistics.geometric_mean([x for x in speedups if math.isfinite(x)] or [math.nan])


def main() -> None:
    parser = argument_parser(__doc__)
    add_case_options(parser)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    args = parser.parse_args()

    print(
        f"Batch {args.batch}, {args.threads} threads, {args.rounds} rounds, {args.exporter} export"
    )
    print(", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in PEERS))
    print(f"{'ms':34}", *(f"{name:>11}" for name in ("opscope", *PEERS)), " speed-up (range)")
    speedups: list[list[float]] = []
    for name, case in chosen_cases(args).items():
        ours, *peers = measure(*case, args)
        faster = min(peers, key=statistics.median)
        ratios = [[b / a for a, b in zip(ours, each, strict=True)] for each in (*peers, faster)]
        speedups.append([statistics.median(each) for each in ratios])
        print(
            f"{name:34}",
            *(f"{statistics.median(each):11.2f}" for each in (ours, *peers)),
            f" {speedups[-1][-1]:.2f} ({min(ratios[-1]):.2f} to {max(ratios[-1]):.2f})",
            flush=True,
        )
    *each_peer, best = map(mean_speedup, zip(*speedups, strict=True))
    print(f"{'geometric mean speed-up':46}", *(f"{x:11.2f}" for x in each_peer), f" {best:.2f}")


if __name__ == "__main__":
    main()
