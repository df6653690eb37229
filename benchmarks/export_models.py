"""Exports the benchmark models to ONNX, each with its input files.

The folder receives MODEL.EXPORTER.onnx, MODEL.inputs.npz (batch 1) and MODEL.padded.npz (batch 2).
"""

from __future__ import annotations

import numpy as np
import timm
import torch
import transformers
from catalog import EXPORTERS, MODELS, TEXT_MODELS, argument_parser, inputs_path, model_path
from networks import (
    TEXT_INPUTS,
    TOKENS,
    Batch,
    FirstOutput,
    random_batch,
    save_batch,
    seeded,
    write_onnx,
)

TEXTS = [
    "The run you inspect is the run you ship. " * 20,
    "A short sentence, followed by padding.",
]
LOADERS = {
    "vit": transformers.AutoModelForImageClassification,
    "minilm": transformers.AutoModel,
    "distilgpt2": transformers.AutoModelForCausalLM,
}


def load(name: str) -> torch.nn.Module:
    if not MODELS[name]:
        return seeded(name)
    if name in LOADERS:
        return FirstOutput(name, LOADERS[name].from_pretrained(MODELS[name]))
    return timm.create_model(f"hf-hub:{MODELS[name]}", pretrained=True)


def text_batch(name: str) -> Batch:
    """One full and one padded text. GPT-2's is padded on the left."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
    if name == "distilgpt2":
        tokenizer.pad_token = tokenizer.eos_token
        tokenizer.padding_side = "left"
    batch = tokenizer(
        TEXTS, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np"
    )
    return {key: batch[key].astype(np.int64) for key in TEXT_INPUTS[name]}


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        for exporter in EXPORTERS:
            path = model_path(args.folder, name, exporter)
            if path.exists():
                continue
            print(f"exporting {name} with the {exporter} exporter", flush=True)
            batch = text_batch(name) if name in TEXT_MODELS else random_batch(name)
            save_batch(inputs_path(args.folder, name), batch, rows=1)
            save_batch(inputs_path(args.folder, name, padded=True), batch, rows=2)
            write_onnx(load(name), batch, path, exporter)


if __name__ == "__main__":
    main()
