"""The benchmark models as PyTorch modules with seeded weights, and their export to ONNX."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

TOKENS = 128
TEXT_INPUTS = {
    "minilm": ["input_ids", "attention_mask", "token_type_ids"],
    "distilgpt2": ["input_ids", "attention_mask"],
}

Batch = dict[str, Any]


class FirstOutput(torch.nn.Module):
    """Calls a transformers model by keyword and returns its first output."""

    def __init__(self, name: str, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.names = TEXT_INPUTS.get(name, ["pixel_values"])
        self.fixed = {"use_cache": False} if name == "distilgpt2" else {}

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        named = dict(zip(self.names, inputs, strict=True))
        output: torch.Tensor = self.model(**named, **self.fixed)[0]
        return output


def seeded_cnn(name: str) -> torch.nn.Module:
    import torchvision

    model: torch.nn.Module = torchvision.models.get_model(name.replace("netv2", "net_v2"))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            module.momentum = 1.0
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.Linear) and module.bias is not None:
            torch.nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():  # One training pass gives the batch norms real statistics.
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def seeded_transformer(name: str) -> torch.nn.Module:
    import transformers

    hub: Any = transformers
    if name == "vit":
        model = hub.ViTForImageClassification(hub.ViTConfig(num_labels=1000))
    elif name == "distilgpt2":
        model = hub.GPT2LMHeadModel(hub.GPT2Config(n_layer=6))
    else:
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        model = hub.BertModel(hub.BertConfig(**sizes))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.02 * torch.randn_like(parameter)
    return FirstOutput(name, model)


def seeded(name: str) -> torch.nn.Module:
    """Every parameter is random, so that no exporter merges or drops one."""
    torch.manual_seed(0)
    return seeded_transformer(name) if name in (*TEXT_INPUTS, "vit") else seeded_cnn(name)


def random_batch(name: str) -> Batch:
    """Two images, or a full text and a padded one."""
    random = np.random.default_rng(0)
    if name not in TEXT_INPUTS:
        return {"input": random.standard_normal((2, 3, 224, 224), np.float32)}
    batch = {key: np.zeros((2, TOKENS), np.int64) for key in TEXT_INPUTS[name]}
    batch["input_ids"] = random.integers(0, 30_000, (2, TOKENS))
    batch["attention_mask"][0] = batch["attention_mask"][1, : TOKENS // 2] = 1
    return batch


def write_onnx(model: torch.nn.Module, batch: Batch, path: Path, exporter: str) -> None:
    """With the dimensions "batch" and, for text, "sequence"."""
    warnings.simplefilter("ignore")  # Tracing warns about every Python condition on a shape.
    model.eval()
    example = tuple(torch.from_numpy(value) for value in batch.values())
    with torch.no_grad():
        if not model(*example).abs().max() > 0:
            raise SystemExit(f"{path.name} gives only zeros, which would test nothing")

    axes = {0: "batch", 1: "sequence"} if "input_ids" in batch else {0: "batch"}
    options: dict[str, Any]
    if exporter == "legacy":
        options = {"dynamo": False, "opset_version": 17}
        options["dynamic_axes"] = dict.fromkeys([*batch, "output"], axes)
    else:
        shapes = tuple(axes for _ in batch)
        options = {"dynamo": True, "verbose": False}
        options["dynamic_shapes"] = (shapes,) if isinstance(model, FirstOutput) else shapes
    try:
        torch.onnx.export(
            model, example, path, input_names=list(batch), output_names=["output"], **options
        )
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    model.eval()


def save_batch(path: Path, batch: Batch, rows: int) -> None:
    first: Batch = {key: value[:rows] for key, value in batch.items()}
    np.savez(path, **first)
