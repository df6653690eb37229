"""ONNX Runtime. Options: `providers`, `optimization`, PROVIDER.KEY, and session config entries."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

if TYPE_CHECKING:
    from . import Request

LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}


def message(number: int, content: bytes) -> bytes:
    """A protobuf field."""
    size, head = len(content), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content


def with_outputs(path: str, names: list[str]) -> bytes:
    """Protobuf merges a second graph into the first, so adding outputs needs no parser."""
    outputs = b"".join(message(12, message(1, name.encode())) for name in names)
    return Path(path).read_bytes() + message(7, outputs)


def provider_named(name: str) -> str:
    available: list[str] = ort.get_available_providers()
    for provider in available:
        if name.strip().lower() in (
            provider.lower(),
            provider[: -len("ExecutionProvider")].lower(),
        ):
            return provider
    raise ValueError(f"the provider '{name}' is not available; expected {', '.join(available)}")


class Session:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.entries = dict(request.options)
        level = self.entries.pop("optimization", "all")
        if level not in LEVELS:
            raise ValueError(f"optimization: expected {', '.join(LEVELS)}, found '{level}'")
        self.level = LEVELS[level]
        names = self.entries.pop("providers", "CPU").split(",")
        self.providers: list[tuple[str, dict[str, str]]] = [(provider_named(n), {}) for n in names]
        for key in list(self.entries):
            prefix, dot, rest = key.partition(".")
            if not dot:  # ONNX Runtime passes over an entry that it does not know.
                raise ValueError(
                    "expected the option providers, optimization or a session config entry such as "
                    f"session.set_denormal_as_zero, found '{key}'"
                )
            for provider, settings in self.providers:
                if prefix.lower() + "executionprovider" == provider.lower() or prefix == provider:
                    settings[rest] = self.entries.pop(key)

        self.graph = os.path.join(request.folder, "optimized.onnx") if request.profile else ""
        try:
            self.session = self.create()
        except Exception as error:
            if not self.graph or "compiled nodes" not in str(error):
                raise
            self.graph = ""  # What a provider has compiled cannot be saved.
            self.session = self.create()
        self.session.disable_fallback()
        for provider, _ in self.providers:
            if provider not in self.session.get_providers():
                raise ValueError(f"the provider '{provider}' is installed, but could not start")

    def create(self) -> Any:
        request = self.request
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, self.level)
        options.intra_op_num_threads = request.threads
        options.log_severity_level = 3
        entries = dict(self.entries)
        if request.profile:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(request.folder, "trace")
            options.optimized_model_filepath = self.graph
            entries["session.optimized_model_external_initializers_file_name"] = "optimized.data"
        if request.tensors:
            folder = os.path.dirname(os.path.abspath(request.model))
            entries["session.model_external_initializers_file_folder_path"] = folder
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        model = with_outputs(request.model, request.tensors) if request.tensors else request.model
        return ort.InferenceSession(model, options, providers=self.providers)

    def run(self) -> None:
        self.values = self.session.run(None, self.request.inputs)

    def tensors(self) -> dict[str, Any]:
        return {each.name: self.values[i] for i, each in enumerate(self.session.get_outputs())}

    def describe(self) -> dict[str, Any]:
        provider, settings = self.providers[0]
        about = {"name": "ONNX Runtime", "version": ort.__version__, "provider": provider}
        if provider == "CUDAExecutionProvider" and settings.get("use_tf32") != "0":
            about["precision"] = "tf32"
        return about

    def trace(self) -> tuple[str, str]:
        return self.session.end_profiling(), self.graph

    def script(self) -> str:
        providers = [(name, settings) if settings else name for name, settings in self.providers]
        return "\n".join([
            f"import onnxruntime as ort  # Seen with {ort.__version__}.",
            "",
            "options = ort.SessionOptions()",
            f"options.graph_optimization_level = ort.GraphOptimizationLevel.{self.level}",
            f"options.intra_op_num_threads = {self.request.threads}",
            *(f"options.add_session_config_entry{entry!r}" for entry in self.entries.items()),
            f"session = ort.InferenceSession(model, options, providers={providers!r})",
            "names = [output.name for output in session.get_outputs()]",
            "outputs = dict(zip(names, session.run(names, inputs)))",
            "",
        ])  # fmt: skip
