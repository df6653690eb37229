"""Finds the tensors of an export that stand for what forward hooks saw.

Each node is given to a call by the module path that the exporter left on it. A call's outputs are
then among the tensors that leave its nodes, and its input among those that enter them.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._core import CapturedTensor, DebugExecutor, NodeInfo
from ._hooks import Call


@dataclasses.dataclass
class Match:
    label: str
    value: torch.Tensor


def legacy_path(call: Call) -> str:
    """The legacy exporter leaves out the containers that are never called, such as a ModuleDict."""
    path: list[str] = []
    for each in reversed(list(call.lineage())[:-1]):
        own = re.search(r"([^.]*[^.\d][^.]*)?(\.?\d+)*$", each.path)
        name = own[0].lstrip(".") if own else each.path
        path[-1:] = [name] if path and name.startswith(path[-1] + ".") else [*path[-1:], name]
    return ".".join(path)


class Matcher:
    def __init__(self, executor: DebugExecutor, calls: list[Call]) -> None:
        self.executor = executor
        self.calls = calls
        self.repeats: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            self.repeats[call.path].append(call)

        model = executor.model
        computed = {each.name for each in model.inputs}
        self.nodes: list[NodeInfo] = []  # Those that depend on the inputs' values.
        self.static: dict[str, list[NodeInfo]] = defaultdict(list)  # The others, by module.
        self.modules: dict[str, str] = {}  # By node.
        known = {legacy_path(call): call.path for call in calls} | {p: p for p in self.repeats}
        for node, path in zip(model.nodes, model._modules(), strict=True):
            self.modules[node.name] = self.resolve(path, known)
            if node.op not in ("Shape", "Size") and computed.intersection(node.inputs):
                computed.update(node.outputs)
                self.nodes.append(node)
            else:
                self.static[self.modules[node.name]].append(node)
        self.computed = computed
        self.readers: dict[str, set[str]] = defaultdict(set)
        for node in self.nodes:
            for name in node.inputs:
                self.readers[name].add(node.name)
        for output in model.outputs:
            self.readers[output.name].add("")

        self.members: dict[Call, list[NodeInfo]] = {}
        for repeats in self.repeats.values():
            self.share_out(repeats)
        self.folded = self.find_folds()

    @staticmethod
    def resolve(path: str, known: dict[str, str]) -> str:
        """The second call of "block" may be "block_1", at any level."""
        found = ""
        parts: list[str] = []
        for part in path.split("."):
            plain = re.sub(r"_\d+$", "", part)
            prefix = ".".join([*parts, part, ""])
            parts.append(part if any(f"{name}.".startswith(prefix) for name in known) else plain)
            found = known.get(".".join(parts), found)
        return found

    def share_out(self, repeats: list[Call]) -> None:
        """Divides one module's nodes among its calls, if that can be done with certainty."""
        inner = {call.path for call in self.calls if repeats[0] in call.lineage()}
        places = [i for i, node in enumerate(self.nodes) if self.modules[node.name] in inner]
        starts = [i for i, place in enumerate(places) if i == 0 or places[i - 1] != place - 1]
        size = len(places) // len(repeats)
        ops = [self.nodes[place].op for place in places]
        if len(starts) != len(repeats):
            if len(repeats) > 1 and ops != ops[:size] * len(repeats):
                return
            starts = [i * size for i in range(len(repeats))]
        for call, start, end in zip(repeats, starts, [*starts[1:], len(places)], strict=True):
            self.members[call] = [self.nodes[place] for place in places[start:end]]

    def find_folds(self) -> dict[Call, Call]:
        """For a layer whose batch norm has gone into its weights, that batch norm."""
        folded = {}
        for norm in self.calls:
            layer = norm.source
            if not layer or not isinstance(norm.module, torch.nn.modules.batchnorm._BatchNorm):
                continue
            own = self.members.get(norm, [])
            if any(node.op == "BatchNormalization" for node in own):
                continue
            folded[layer] = norm
            self.members[norm] = self.members.pop(layer, []) + own
        return folded

    def label(self, call: Call, role: str) -> str:
        number = f"#{call.number + 1}" if len(self.repeats[call.path]) > 1 else ""
        return f"{call.path or '(root)'}{number}:{role}"

    def leaving(self, call: Call) -> list[str]:
        nodes = self.members.get(call, [])
        if not nodes and len(self.repeats[call.path]) == 1:  # Such as an embedding of positions.
            nodes = self.static[call.path]
        inside = {node.name for node in nodes}
        return [name for node in nodes for name in node.outputs if self.readers[name] - inside]

    def entering(self, call: Call) -> list[str]:
        nodes = self.members.get(call, [])
        made = {name for node in nodes for name in node.outputs}
        read = {name for node in nodes for name in node.inputs}
        return sorted(read & self.computed - made)

    def match(self) -> dict[str, Match]:
        """By the export's tensor names. The innermost call that has a tensor names it."""
        # A call that ends in a folded layer returns what the export never computes.
        wanted = [
            (call, "output", call.outputs, self.leaving(call))
            for call in self.calls
            if not any(
                call in layer.lineage() and call not in norm.lineage()
                for layer, norm in self.folded.items()
            )
        ]
        wanted += [
            (call, "input", call.inputs, names)
            for call in self.calls
            if len(call.inputs) == 1 == len(names := self.entering(call))
            and call not in self.folded.values()
        ]
        needed = {name for *_, names in wanted for name in names}
        ours: dict[str, NDArray[Any]] = {}

        def keep(tensor: CapturedTensor) -> None:
            if tensor.name in needed:
                ours[tensor.name] = tensor.value

        self.executor.capture(keep)
        matches: dict[str, Match] = {}
        for call, role, values, names in wanted:
            pairs = sorted(
                (distance(ours[name], value), index, name)
                for index, value in enumerate(values)
                for name in names
                if name in ours and is_same_type(ours[name], value)
            )
            taken: set[int | str] = set()
            for _, index, name in pairs:
                if taken.isdisjoint((index, name)):
                    taken.update((index, name))
                    label = self.label(call, role + (f"[{index}]" if len(values) > 1 else ""))
                    matches.setdefault(name, Match(label, values[index]))
        return matches


def is_same_type(ours: NDArray[Any], theirs: torch.Tensor) -> bool:
    same_kind = (ours.dtype.kind == "f") == bool(theirs.is_floating_point())
    return same_kind and ours.shape == tuple(theirs.shape)


def distance(ours: NDArray[Any], theirs: torch.Tensor) -> float:
    """Only to choose among tensors of one shape, as the members of a tuple may be."""
    apart = np.nan_to_num(ours.astype(np.float64)) - theirs.cpu().double().nan_to_num().numpy()
    return float(np.abs(apart).clip(max=1e30).sum())
