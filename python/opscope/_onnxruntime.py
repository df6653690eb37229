"""Reference tensors from ONNX Runtime, for `diff`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._core import load_tensors, save_tensors
from ._errors import UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

FilePath = str | os.PathLike[str]


def reference_tensors(
    model: FilePath, inputs: Mapping[str, ArrayLike] | FilePath
) -> dict[str, NDArray[Any]]:
    """The inputs, and every node's outputs as ONNX Runtime computes them with no optimisation."""
    import numpy as np

    try:
        import onnx
        from opscope_adapters import Request
        from opscope_adapters.onnxruntime import Session
    except ImportError as error:
        raise UnsupportedError(f"{error}; install the packages onnx and onnxruntime") from error

    given = inputs if isinstance(inputs, Mapping) else load_tensors(inputs)
    feed = {name: np.asarray(value) for name, value in given.items()}
    proto = onnx.load(model, load_external_data=False)
    if list(feed) == [""]:  # A .npy file.
        feed = {proto.graph.input[0].name: feed[""]}
    listed = {output.name for output in proto.graph.output}
    made = (name for node in proto.graph.node for name in node.output)
    inner = [name for name in made if name and name not in listed]
    session = Session(Request(os.fspath(model), feed, inner, options={"optimization": "none"}))
    session.run()
    tensors = dict(feed)
    for name, value in session.tensors().items():
        if isinstance(value, np.ndarray):
            tensors[name] = value
        elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            tensors[name] = np.concatenate([each.ravel() for each in value])  # As a dump has it.
    return tensors


def save_reference(
    model: FilePath, inputs: Mapping[str, ArrayLike] | FilePath, path: FilePath
) -> None:
    """Saves `reference_tensors` in a .npz or .safetensors file, for `diff --against`."""
    save_tensors(path, reference_tensors(model, inputs))
