"""What runs another runtime for opscope, under a Python that has only NumPy and that runtime."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass
class Request:
    """What an adapter's Session is made from."""

    model: str  # The path of an ONNX file.
    inputs: dict[str, NDArray[Any]]
    tensors: list[str] = field(default_factory=list)  # Inner ones, to return beside the outputs.
    threads: int = 0  # 0: the runtime's own choice.
    options: dict[str, str] = field(default_factory=dict)
    profile: bool = False
    folder: str = ""  # For the session's files. It is removed afterwards.
