"""LiteRT. Option: `kernels`, which is xnnpack (the default), optimized or reference."""

from __future__ import annotations

import importlib.metadata
from collections import Counter
from typing import TYPE_CHECKING, Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

if TYPE_CHECKING:
    from . import Request

RESOLVERS = {
    "xnnpack": "AUTO",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}


class Session:
    def __init__(self, request: Request) -> None:
        kernels = request.options.get("kernels", "xnnpack")
        if kernels not in RESOLVERS or set(request.options) - {"kernels"}:
            raise ValueError(f"expected kernels={'|'.join(RESOLVERS)}, found {request.options}")
        if not is_tflite(request.model):
            raise ValueError("expected a .tflite model")
        self.request = request
        self.interpreter = it = Interpreter(
            request.model,
            num_threads=request.threads or None,
            experimental_op_resolver_type=OpResolverType[RESOLVERS[kernels]],
            experimental_preserve_all_tensors=bool(request.tensors),
        )
        details = {each["index"]: each for each in it.get_tensor_details()}
        counts = Counter(each["name"] for each in details.values())
        self.indices = {  # Under opscope's names for those that have none of their own.
            name if name and counts[name] == 1 else f"{name or 'tensor'}#{index}": index
            for index, name in ((index, each["name"]) for index, each in details.items())
        }
        given = {
            self.indices[name]: x for name, x in request.inputs.items() if name in self.indices
        }
        for index, value in given.items():
            if list(details[index]["shape"]) != list(value.shape):
                it.resize_tensor_input(index, value.shape)
        it.allocate_tensors()
        self.inputs = list(given.items())
        self.has_state = len(given) < len(request.inputs)

    def run(self) -> None:
        if self.has_state:  # Each run is the first call.
            self.interpreter.reset_all_variables()
        for index, value in self.inputs:
            self.interpreter.set_tensor(index, value)
        self.interpreter.invoke()

    def tensors(self) -> dict[str, Any]:
        outputs = {each["index"] for each in self.interpreter.get_output_details()}
        return {
            name: self.interpreter.get_tensor(index)
            for name, index in self.indices.items()
            if index in outputs
            or name in self.request.tensors
            or f"{name}/previous" in self.request.inputs
        }

    def describe(self) -> dict[str, Any]:
        return {"name": "LiteRT", "version": importlib.metadata.version("ai-edge-litert")}


def is_tflite(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(8)[4:] == b"TFL3"
