"""PyTorch's tensors and modules. `./dev models` exports the pretrained ones first."""

import copy
import os
import sys
import warnings
from pathlib import Path

import opscope
import pytest
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

EXPORTERS = ["legacy", "dynamo"]


def export(module, x, path, exporter):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), (x,), path, dynamo=exporter == "dynamo", verbose=False)
    return path


def spoiled(module, parameter):
    other = copy.deepcopy(module)
    with torch.no_grad():
        other.get_parameter(parameter).view(-1)[::2] += 0.05
    return other


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 1, 1))

    def forward(self, x):
        second = torch.cos(x * self.weight)
        return {"parts": (torch.sin(x), second)}


class Awkward(nn.Module):
    """In-place ops, a reused block, tuples, a ModuleDict and a batch norm that gets folded."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.act = nn.ReLU(inplace=True)
        self.block = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Tanh())
        self.pair = Pair()
        self.heads = nn.ModuleDict({"last": nn.Linear(6, 2)})
        for buffer in (self.norm.running_mean, self.norm.running_var, self.norm.bias.data):
            buffer.uniform_(0.5, 1.5)

    def forward(self, x):
        x = self.act(self.norm(self.conv(x)))
        y = self.block(self.block(x))
        z = self.pair(y)["parts"]
        total = z[0]
        total += z[1]
        return self.heads["last"](self.act(total))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_hooks_are_matched_to_the_export(tmp_path, exporter):
    torch.manual_seed(0)
    module, x = Awkward(), torch.randn(1, 3, 6, 6)
    path = export(module, x, tmp_path / "m.onnx", exporter)
    quiet = opscope.diff_module(module.train(), x, export=path)
    assert quiet.module is None, quiet
    assert module.training
    assert not module.conv._forward_hooks
    assert {
        "norm:output",
        "act#1:output",
        "act#2:output",
        "block.0#1:output",
        "block.0#2:output",
        "pair:output[0]",
        "pair:output[1]",
        "heads.last:output",
    } <= {row.reference for row in quiet.report.tensors}
    for parameter, expected in [
        ("conv.weight", ("conv", "norm")),
        ("norm.bias", ("conv", "norm")),
        ("block.0.bias", ("block.0", None)),
        ("pair.weight", ("pair", None)),
        ("heads.last.weight", ("heads.last", None)),
    ]:
        found = opscope.diff_module(spoiled(module, parameter), x, export=path)
        assert (found.module, found.folded) == expected, found


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("name", "least", "faults"),
    [
        ("resnet18", 45, ["layer2.1.conv2.weight", "layer3.0.downsample.0.weight", "fc.bias"]),
        (
            "minilm",
            60,
            [
                "model.embeddings.position_embeddings.weight",
                "model.encoder.layer.2.attention.self.key.weight",
                "model.encoder.layer.4.output.LayerNorm.bias",
            ],
        ),
    ],
)
def test_pretrained_models_are_quiet_and_a_planted_fault_is_named(name, least, faults, exporter):
    from export_models import load

    stem = Path(os.environ["OPSCOPE_CACHE"], "models", name)
    if not Path(f"{stem}.{exporter}.onnx").exists():
        pytest.skip(f"{name} has not been exported")
    model, module = opscope.Model.load(f"{stem}.{exporter}.onnx"), load(name)
    batch = opscope.load_tensors(f"{stem}.padded.npz")
    args = tuple(torch.from_dlpack(batch[each.name]) for each in model.inputs)
    quiet = opscope.diff_module(module, args, export=model)
    assert quiet.module is None, quiet
    assert len(quiet.report.tensors) >= least
    for parameter in faults:
        found = opscope.diff_module(spoiled(module, parameter), args, export=model)
        assert found.module == parameter.rpartition(".")[0], found


def test_a_module_is_profiled_or_diffed_in_one_call():
    module, x = Awkward(), torch.randn(1, 3, 6, 6)
    profile = opscope.profile_module(module, x, runs=6, options={"threads": 1})
    assert {"block.0", "heads.last"} <= {step.module for step in profile.steps}
    assert "agrees" in repr(opscope.diff_module(module, kwargs={"x": x}))
    assert module.training


def test_tensors_come_through_dlpack_and_torchs_threads_are_left_alone():
    executor = opscope.GraphExecutor(
        opscope.Model.parse(
            '{"format": "opscope", "version": 1, "inputs": [{"name": "x", "dtype": "bfloat16"}],'
            '"nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["y"]}], "outputs": ["y"]}'
        ),
        threads=1,
    )
    x = torch.tensor([[1.5, 2], [3, 4]], dtype=torch.bfloat16, requires_grad=True)
    y, threads = torch.zeros(2, 2, dtype=torch.bfloat16), torch.get_num_threads()
    executor.set_input("x", x.T)
    executor.set_output_zero_copy("y", y)
    executor.run()
    assert y.tolist() == executor.get_output(0).tolist() == [[-1.5, -3], [-2, -4]]
    assert torch.get_num_threads() == threads
