"""Records what each call of a PyTorch module's submodules reads and returns."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch


@dataclasses.dataclass(eq=False)
class Call:
    path: str  # As in named_modules.
    module: torch.nn.Module
    parent: Call | None
    number: int  # Among this module's calls, from 0.
    inputs: list[torch.Tensor]  # Copies, since a later op may work in place.
    source: Call | None  # The innermost call that returned its first input, unchanged since.
    outputs: list[torch.Tensor] = dataclasses.field(default_factory=list)

    def lineage(self) -> Iterator[Call]:
        """Itself, and then the calls around it."""
        call: Call | None = self
        while call:
            yield call
            call = call.parent


def tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, tuple | list):
        return []
    return [tensor for each in value for tensor in tensors_in(each)]


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """In eval mode, with each submodule's own mode restored afterwards."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes:
            each.training = mode


def record_calls(
    root: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Call]:
    """Runs the module, and returns the calls in the order that they ended."""
    ended: list[Call] = []
    running: list[Call] = []
    counts: dict[str, int] = {}
    makers: dict[tuple[int, int], tuple[Call, torch.Tensor]] = {}

    def identity(tensor: torch.Tensor) -> tuple[int, int]:
        return id(tensor), 0 if tensor.is_inference() else tensor._version

    def before(path: str, module: torch.nn.Module, *arguments: object) -> None:
        inputs = tensors_in(arguments)
        source = makers.get(identity(inputs[0])) if inputs else None
        counts[path] = counts.get(path, -1) + 1
        parent = running[-1] if running else None
        copies = [each.clone() for each in inputs]
        running.append(
            Call(path, module, parent, counts[path], copies, source[0] if source else None)
        )

    def after(_module: torch.nn.Module, _arguments: object, result: object) -> None:
        ended.append(running.pop())
        for tensor in tensors_in(result):
            ended[-1].outputs.append(tensor.clone())
            makers.setdefault(
                identity(tensor), (ended[-1], tensor)
            )  # Kept, so its id stays its own.

    with contextlib.ExitStack() as hooks, evaluating(root), torch.no_grad():
        for path, module in root.named_modules():
            hooks.enter_context(
                module.register_forward_pre_hook(functools.partial(before, path), with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(after))
        root(*args, **kwargs)
    return ended
