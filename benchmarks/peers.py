"""The runtimes that opscope is compared with."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read at import.

import onnxruntime

VERSIONS = {"ONNX Runtime": onnxruntime.__version__}


def onnxruntime_session(model: Path | bytes, threads: int = 0, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
