"""Profiles a PyTorch module, and compares one with its export."""

from __future__ import annotations

import contextlib
import dataclasses
import html
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._core import DebugExecutor, DiffReport, Model, Profile
from ._errors import InvalidInputError
from ._onnxruntime import FilePath

if TYPE_CHECKING:
    import pandas
    import torch


@dataclasses.dataclass(frozen=True, repr=False)
class ModuleDiff:
    """A module next to its export. A row's `reference` names a module, a call and a role."""

    report: DiffReport
    module: str | None
    """The path of the module where the two first differ; "" is the root, and None is nowhere."""
    folded: str | None
    """The batch norm that is folded into that module in the export, and may be the cause."""

    def __repr__(self) -> str:
        return f"{self._verdict()}\n\n{self.report!r}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._verdict())}</p>{self.report._repr_html_()}"

    def to_pandas(self) -> pandas.DataFrame:
        return self.report.to_pandas()

    def _verdict(self) -> str:
        if self.module is None:
            return "The export agrees with the module."
        place = f"module '{self.module}'" if self.module else "the root module"
        norm = f", or in '{self.folded}', which is folded into it" if self.folded else ""
        first = self.report.first_divergence
        gap = (
            f" The source is any of {len(first.suspects)} nodes."
            if first and first.suspects
            else ""
        )
        return f"The export first differs in {place}{norm}.{gap}"


def as_tuple(args: object) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


@contextlib.contextmanager
def exported(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Model]:
    import torch

    from ._hooks import evaluating

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{type(module).__name__}.onnx"
        with evaluating(module), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # The exporter's, about its own parts.
            torch.onnx.export(module, args, path, kwargs=kwargs, dynamo=True, verbose=False)
        yield Model.load(path)


def prepared(
    model: Model, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]
) -> DebugExecutor:
    """A keyword goes to the input of its name, and the other tensors to the rest, in order."""
    from ._hooks import tensors_in

    names = [each.name for each in model.inputs]
    named = {name: value for name, value in kwargs.items() if name in names}
    rest = tensors_in([args, [value for name, value in kwargs.items() if name not in named]])
    open_names = [name for name in names if name not in named]
    if len(rest) != len(open_names):
        raise InvalidInputError(
            f"expected a tensor for each of the export's inputs {names}, "
            f"found {len(rest) + len(named)}"
        )
    executor = DebugExecutor(model, **options)
    executor.set_inputs(named | dict(zip(open_names, rest, strict=True)))
    return executor


def profile_module(
    module: torch.nn.Module,
    args: object = (),
    kwargs: dict[str, Any] | None = None,
    *,
    options: dict[str, Any] | None = None,
    **profile: Any,
) -> Profile:
    """Exports a module in eval mode, and profiles it on these arguments.

    `options` are `DebugExecutor`'s keywords, and the rest are those of its `profile`.
    """
    with exported(module, as_tuple(args), kwargs or {}) as model:
        return prepared(model, as_tuple(args), kwargs or {}, options or {}).profile(**profile)


def diff_module(
    module: torch.nn.Module,
    args: object = (),
    kwargs: dict[str, Any] | None = None,
    *,
    export: Model | FilePath | None = None,
    options: dict[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: Sequence[str] = (),
) -> ModuleDiff:
    """Runs a module in eval mode and its export side by side, and finds where they first differ.

    `export` comes from either of PyTorch's ONNX exporters; by default, it is made here.
    `options` are `DebugExecutor`'s keywords, and `ignore` has patterns for the export's nodes.
    """
    from ._hooks import record_calls
    from ._matching import Matcher

    args, kwargs = as_tuple(args), kwargs or {}
    if export is None:
        with exported(module, args, kwargs) as made:
            export = made
    model = export if isinstance(export, Model) else Model.load(export)
    executor = prepared(model, args, kwargs, options or {})
    matcher = Matcher(executor, record_calls(module, args, kwargs))
    matches = matcher.match()
    if not matches:
        raise InvalidInputError("no tensor of the export has the shape of one of the module's")
    report = executor.diff(
        {match.label: match.value for match in matches.values()},
        renames={name: match.label for name, match in matches.items()},
        rtol=rtol,
        atol=atol,
        ignore=ignore,
    )
    if not report.first_divergence:
        return ModuleDiff(report, None, None)
    path = matcher.modules[report.first_divergence.node]
    for layer, norm in matcher.folded.items():
        if path in (layer.path, norm.path):
            return ModuleDiff(report, layer.path, norm.path)
    return ModuleDiff(report, path, None)
