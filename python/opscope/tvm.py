"""For scripts that were written for TVM's graph executor and its debugger."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._core import DebugExecutor, _tvm_call
from ._core import _tvm_as_profile as as_profile
from ._core import _tvm_dump as dump
from ._core import _tvm_to_csv as to_csv
from ._core import _tvm_to_json as to_json

__all__ = ["as_profile", "dump", "get_function", "to_csv", "to_json"]


def get_function(executor: DebugExecutor, name: str) -> Callable[..., Any]:
    """One of TVM's named functions, with TVM 0.19's arguments. Text is returned as bytes."""
    return lambda *arguments: _tvm_call(executor, name, *arguments)
