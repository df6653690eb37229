"""The runtimes that opscope is compared with, with their telemetry off."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read at import.

import onnxruntime

Run = Callable[[], object]


def onnxruntime_session(model: Path | bytes, threads: int = 0, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnxruntime_run(model: Path, feed: dict[str, Any], threads: int, _precision: str = "") -> Run:
    """It has no bf16 on x86."""
    session = onnxruntime_session(model, threads)
    return lambda: session.run(None, feed)


def openvino_run(model: Path, feed: dict[str, Any], threads: int, precision: str) -> Run:
    """Compiled for these very shapes, and with no copy of the outputs: its fastest way."""
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # OpenVINO falls back on a stub that sends nothing.
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


PEERS: dict[str, Callable[[Path, dict[str, Any], int, str], Run]] = {
    "onnxruntime": onnxruntime_run,
    "openvino": openvino_run,
}
