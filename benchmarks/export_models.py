"""Exports the benchmark models to ONNX, each with its input files.

The folder receives MODEL.EXPORTER.onnx, MODEL.inputs.npz and, for text, MODEL.padded.npz.
"""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from catalog import EXPORTERS, MODELS, TEXT_MODELS, argument_parser, inputs_path, model_path

TOKENS = 128
TEXTS = [
    "The run you inspect is the run you ship. " * 20,
    "A short sentence, followed by padding.",
]


class FirstOutput(torch.nn.Module):
    """Calls a transformers model by keyword and returns its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **fixed: bool) -> None:
        super().__init__()
        self.model = model
        self.names = names
        self.fixed = fixed

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        named = dict(zip(self.names, inputs, strict=True))
        output: torch.Tensor = self.model(**named, **self.fixed)[0]
        return output


def seeded_mobilenet() -> torch.nn.Module:
    """MobileNetV2 with every parameter random, so that no exporter merges or drops one."""
    import torchvision

    torch.manual_seed(0)
    model: torch.nn.Module = torchvision.models.mobilenet_v2()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            module.momentum = 1.0
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.Linear):
            torch.nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():  # One training pass gives the batch norms real statistics.
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def image_model(name: str) -> torch.nn.Module:
    if name == "mobilenetv2":
        return seeded_mobilenet()
    if name == "vit":
        import transformers

        model = transformers.AutoModelForImageClassification.from_pretrained(MODELS[name])
        return FirstOutput(model, ["pixel_values"])
    import timm

    pretrained: torch.nn.Module = timm.create_model(f"hf-hub:{MODELS[name]}", pretrained=True)
    return pretrained


def text_model(name: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    """The model, and a batch of one full and one padded text. GPT-2 is padded on the left."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
    if name == "distilgpt2":
        tokenizer.pad_token = tokenizer.eos_token
        tokenizer.padding_side = "left"
        names = ["input_ids", "attention_mask"]
        causal = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name])
        model = FirstOutput(causal, names, use_cache=False)
    else:
        names = ["input_ids", "attention_mask", "token_type_ids"]
        model = FirstOutput(transformers.AutoModel.from_pretrained(MODELS[name]), names)
    batch = tokenizer(
        TEXTS, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np"
    )
    return model, {key: batch[key].astype(np.int64) for key in names}


def export(name: str, exporter: str, folder: Path) -> None:
    if name in TEXT_MODELS:
        model, batch = text_model(name)
        np.savez(inputs_path(folder, name, padded=True), **batch)
        axes = {0: "batch", 1: "sequence"}
    else:
        model = image_model(name)
        batch = {"input": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}
        axes = {0: "batch"}
    first: dict[str, Any] = {key: value[:1] for key, value in batch.items()}
    np.savez(inputs_path(folder, name), **first)

    model.eval()
    example = tuple(torch.from_numpy(value) for value in batch.values())
    with torch.no_grad():
        if not model(*example).abs().max() > 0:
            raise SystemExit(f"{name} gives only zeros, which would test nothing")

    options: dict[str, Any]
    if exporter == "legacy":
        options = {"dynamo": False, "opset_version": 17}
        options["dynamic_axes"] = dict.fromkeys([*batch, "output"], axes)
    else:
        shapes = tuple(axes for _ in batch)
        options = {"dynamo": True, "verbose": False}
        options["dynamic_shapes"] = (shapes,) if isinstance(model, FirstOutput) else shapes
    path = model_path(folder, name, exporter)
    try:
        torch.onnx.export(
            model, example, path, input_names=list(batch), output_names=["output"], **options
        )
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # Tracing warns about every Python condition on a shape.
    for name in args.models:
        for exporter in args.exporters:
            if not model_path(args.folder, name, exporter).exists():
                print(f"exporting {name} with the {exporter} exporter", flush=True)
                export(name, exporter, args.folder)


if __name__ == "__main__":
    main()
