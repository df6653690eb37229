"""Builds a language model in the forms that people ship, under FOLDER/decoders/NAME.

ONNX Runtime GenAI's builder gives the folders int4, int8, fp16 and fp32, and PyTorch's exporters
legacy and dynamo. q4_0.gguf is for llama.cpp, which is given Llama's architecture only.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from catalog import EXPORTERS, decoder_folder, decoder_parser

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the builder, in which it is on by default.
hub: Any = transformers
KINDS = ("key", "value")


def build(name: str, precision: str, folder: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    options = ["-m", name, "-p", precision, "-e", "cpu", "-o", str(folder)]
    options += ["-c", str(folder.parent / "hub")]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


class WithCache(torch.nn.Module):
    """Takes and gives the cache as a flat list of tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = hub.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(ids, mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, exporter: str, folder: Path) -> None:
    warnings.simplefilter("ignore")  # Tracing warns about every Python condition on a shape.
    with torch.no_grad():
        layers = model(torch.ones((2, 5), dtype=torch.int64)).past_key_values.layers
    names = [f"{layer}.{kind}" for layer in range(len(layers)) for kind in KINDS]
    ones = torch.ones((2, 8), dtype=torch.int64)
    example = [ones[:, :3].clone(), ones, ones.cumsum(1)[:, 5:] - 1]
    example += [part for layer in layers for part in (layer.keys, layer.values)]
    axes = {
        name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask", "position_ids")
    }
    axes["attention_mask"][1] = "total"
    axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in names}
    options: dict[str, Any] = {
        "dynamo": True,
        "verbose": False,
        "dynamic_shapes": (tuple(axes.values()),),
    }
    if exporter == "legacy":
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    folder.mkdir(exist_ok=True)
    model.config.to_json_file(folder / "config.json")
    outputs = ["logits", *(f"present.{name}" for name in names)]
    torch.onnx.export(
        WithCache(model).eval(),
        tuple(example),
        folder / "model.onnx",
        input_names=list(axes),
        output_names=outputs,
        **options,
    )


def write_gguf(model: Any, path: Path) -> None:
    """Every matrix in Q4_0, as the builder has every one in 4 bits, and with no tokenizer."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    for key, parameter in model.named_parameters():
        name, values = str(names.get_name(key, (".weight",))), parameter.detach().numpy()
        if "attn_q" in name or "attn_k" in name:  # It rotates neighbours, and not halves.
            halves = values.reshape(
                -1, 2, model.model.layers[0].self_attn.head_dim // 2, values.shape[1]
            )
            values = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(values.shape)
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, q4_0), raw_dtype=q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(args: argparse.Namespace) -> None:
    folder = decoder_folder(args)
    folder.mkdir(parents=True, exist_ok=True)
    for precision in ("int4", "int8", "fp16", "fp32"):
        if not (folder / precision / "genai_config.json").exists():
            build(args.model, precision, folder / precision)
    model = hub.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    if model.config.model_type == "llama" and not (folder / "q4_0.gguf").exists():
        write_gguf(model, folder / "q4_0.gguf")
    for exporter in EXPORTERS:
        if not (folder / exporter / "model.onnx").exists():
            export(model, exporter, folder / exporter)


if __name__ == "__main__":
    main(decoder_parser(__doc__).parse_args())
