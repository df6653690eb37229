"""OpenVINO. Options: `device`, and any property, such as INFERENCE_PRECISION_HINT."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any

if os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1") == "1":
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)  # Older releases ignore that variable.

import openvino as ov

if TYPE_CHECKING:
    from . import Request

PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}


class Samples:
    """Recovers a step's time in each run from the CPU's counters, which give only the mean so far,
    in whole microseconds. A run is taken as typical unless the mean shows that it was not."""

    def __init__(self) -> None:
        self.count = 0
        self.total = self.first = 0.0

    def add(self, mean: float) -> float:
        self.count += 1
        low, high = self.count * mean, self.count * (mean + 1)
        if self.count == 1:
            self.first = self.total = mean + 0.5
            return self.first
        typical = ((low + high) / 2 - self.first) / (self.count - 1)
        total = max(min(self.total + typical, high), low, self.total)
        sample, self.total = total - self.total, total
        return sample


class Session:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.config = dict(request.options)
        self.device = self.config.pop("device", "CPU").upper()
        core = ov.Core()
        if self.device.split(".")[0] in {"GPU", "NPU"} - {
            each.split(".")[0] for each in core.available_devices
        }:
            available = ", ".join(core.available_devices)
            raise ValueError(f"the device '{self.device}' is not available; expected {available}")
        if request.threads and self.device == "CPU":
            self.config.setdefault("INFERENCE_NUM_THREADS", str(request.threads))
        model = core.read_model(request.model)
        for name in request.tensors:
            with contextlib.suppress(RuntimeError):  # Reading the model has dropped it.
                model.add_outputs(name)
        counters = {"PERF_COUNT": "YES"} if request.profile else {}
        self.compiled = core.compile_model(model, self.device, {**self.config, **counters})
        self.infer = self.compiled.create_infer_request()
        kept = {name for port in self.compiled.inputs for name in port.get_names()}
        self.inputs = {name: value for name, value in request.inputs.items() if name in kept}
        self.kernels: dict[str, dict[str, Any]] = {}
        self.samples: dict[str, Samples] = {}

    def run(self) -> None:
        self.values = self.infer.infer(self.inputs)

    def tensors(self) -> dict[str, Any]:
        return {name: value for port, value in self.values.items() for name in port.get_names()}

    def describe(self) -> dict[str, Any]:
        about = {
            "name": "OpenVINO",
            "version": ov.__version__.split("-")[0],
            "provider": self.device,
        }
        with contextlib.suppress(RuntimeError):  # Not every device has these.
            precision = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
            about["precision"] = PRECISIONS.get(precision, "fp32")
            if about["precision"] != "fp32" and "INFERENCE_PRECISION_HINT" not in self.config:
                about["warning"] = (
                    f"OpenVINO computes in {precision} here, unasked; "
                    "--runtime-option INFERENCE_PRECISION_HINT=f32 keeps float32"
                )
            about["threads"] = self.compiled.get_property("INFERENCE_NUM_THREADS")
        return about

    def describe_kernels(self) -> None:
        for op in self.compiled.get_runtime_model().get_ordered_ops():
            info = {key: value.astype(str) for key, value in op.get_rt_info().items()}
            sources = (port.get_source_output().get_node() for port in op.inputs())
            precision = info.get("runtimePrecision", "").lower()
            # It names no tensors, so a kernel stands for its outputs, by a name that no model has.
            self.kernels[op.get_friendly_name()] = {
                "name": op.get_friendly_name(),
                "op": info.get("layerType", ""),
                "kernel": info.get("primitiveType", ""),
                "precision": PRECISIONS.get(precision, ""),
                "layers": [name for name in info.get("originalLayersNames", "").split(",") if name],
                "inputs": ["\0" + source.get_friendly_name() for source in sources],
                "outputs": ["\0" + op.get_friendly_name()],
            }

    def steps(self) -> list[dict[str, Any]]:
        if not self.kernels:
            self.describe_kernels()
        steps = []
        for info in self.infer.profiling_info:
            kernel = self.kernels.get(info.node_name)
            if kernel is None or kernel["op"] in ("Const", "Input", "Output"):
                continue
            us = round(1e6 * info.real_time.total_seconds())
            if self.device == "CPU":
                us = self.samples.setdefault(info.node_name, Samples()).add(us)
            if info.status == ov.ProfilingInfo.Status.EXECUTED:
                steps.append({**kernel, "us": us})
        return steps

    def script(self) -> str:
        return (
            f"import openvino as ov  # Seen with {ov.__version__}.\n\n"
            f"compiled = ov.Core().compile_model(model, {self.device!r}, {self.config!r})\n"
            "values = compiled(inputs)\n"
            "outputs = {name: values[port] for port in compiled.outputs for name in port.names}\n"
        )
