"""The part of gpu_check.py for a language model: SmolLM2-135M's layout, with seeded weights.

`export` writes it in float16 and in int4, with the ops that ONNX Runtime's model builder uses.
`bench` holds our logits against transformers', says "ready", and waits for a line before it times
both. The peer generates with a static cache, which has it compile a token's step into a CUDA Graph.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from catalog import opscope
from onnx import TensorProto, helper, numpy_helper

PROMPT, TOKENS, BLOCK = 128, 128, 32
HIDDEN, HEADS, KV_HEADS, SIZE, POSITIONS = 576, 9, 3, 64, 2048
FORMS = ("float16", "int4")


def seeded_decoder(layers: int) -> Any:
    torch.manual_seed(0)
    hub: Any = transformers
    config = hub.LlamaConfig(
        vocab_size=49152,
        hidden_size=HIDDEN,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=POSITIONS,
        rms_norm_eps=1e-5,
    )
    return hub.LlamaForCausalLM(config).eval()


class Writer:
    def __init__(self, form: str) -> None:
        self.form = form
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def weight(self, value: Any, dtype: Any = np.float16) -> str:
        array = value.detach().numpy() if torch.is_tensor(value) else np.asarray(value)
        self.weights.append(numpy_helper.from_array(array.astype(dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op: str, *inputs: str, outputs: list[str] | None = None, **attrs: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        is_microsoft = op.startswith(("Skip", "Group", "MatMulN"))
        domain = "com.microsoft" if is_microsoft else ""
        self.nodes.append(
            helper.make_node(op, inputs, outputs or [name], name, None, domain, **attrs)
        )
        return outputs[0] if outputs else name

    def linear(self, x: str, *layers: Any, outputs: list[str] | None = None) -> str:
        rows = torch.cat([layer.weight for layer in layers]).detach().numpy()
        if self.form == "float16":
            return self.add("MatMul", x, self.weight(rows.T), outputs=outputs)
        blocks = rows.reshape(len(rows), -1, BLOCK)
        scales = np.abs(blocks).max(-1, keepdims=True) / 7
        levels = (np.rint(blocks / scales) + 8).astype(np.uint8)
        packed = self.weight(levels[..., ::2] | levels[..., 1::2] << 4, np.uint8)
        sizes: Any = {"K": rows.shape[1], "N": len(rows), "block_size": BLOCK}
        return self.add(
            "MatMulNBits", x, packed, self.weight(scales[..., 0]), outputs=outputs, **sizes
        )

    def norm(self, x: str, skip: str, module: Any) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        names = [f"{x}_normed", "", "", f"{x}_sum"]
        scale = self.weight(module.weight)
        self.add("SkipSimplifiedLayerNormalization", x, skip, scale, outputs=names, epsilon=1e-5)
        return names[0], names[3]


def write_decoder(model: Any, form: str, path: Path) -> None:
    w, body = Writer(form), model.model
    ones = w.add("ReduceSum", "attention_mask", w.weight([1], np.int64), keepdims=0)
    last = w.add("Cast", w.add("Sub", ones, w.weight([1], np.int64)), to=TensorProto.INT32)
    length = w.add("Gather", w.add("Shape", "attention_mask"), w.weight(1, np.int64))
    total = w.add("Cast", length, to=TensorProto.INT32)
    angles = torch.outer(torch.arange(POSITIONS), body.rotary_emb.inv_freq)
    cos, sin = w.weight(angles.cos()), w.weight(angles.sin())
    stream = w.add("Gather", w.weight(body.embed_tokens.weight), "input_ids")
    first = w.weight(body.layers[0].input_layernorm.weight)
    x = w.add("SimplifiedLayerNormalization", stream, first, epsilon=1e-5)
    norms = [layer.input_layernorm for layer in body.layers[1:]] + [body.norm]
    caches = []
    for i, (layer, norm) in enumerate(zip(body.layers, norms, strict=True)):
        at, mlp, own = layer.self_attn, layer.mlp, [f"{i}.key", f"{i}.value"]
        caches += own
        x = w.add(
            "GroupQueryAttention",
            *(w.linear(x, at.q_proj, at.k_proj, at.v_proj), "", ""),
            *(f"past_key_values.{each}" for each in own),
            *(last, total, cos, sin),
            outputs=[f"attended_{i}", *(f"present.{each}" for each in own)],
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
        )
        x, stream = w.norm(w.linear(x, at.o_proj), stream, layer.post_attention_layernorm)
        gate = w.linear(x, mlp.gate_proj)
        x = w.add("Mul", w.add("Mul", gate, w.add("Sigmoid", gate)), w.linear(x, mlp.up_proj))
        x, stream = w.norm(w.linear(x, mlp.down_proj), stream, norm)
    w.linear(x, model.lm_head, outputs=["logits"])

    declare, half = helper.make_tensor_value_info, TensorProto.FLOAT16
    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch", "tokens"]),
        declare("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *(declare(f"past_key_values.{c}", half, ["batch", KV_HEADS, "past", SIZE]) for c in caches),
    ]
    outputs = [
        declare("logits", half, ["batch", "tokens", model.config.vocab_size]),
        *(declare(f"present.{c}", half, ["batch", KV_HEADS, "total", SIZE]) for c in caches),
    ]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)


def export(folder: Path, layers: int) -> None:
    model = seeded_decoder(layers)
    for form in FORMS:
        write_decoder(model, form, folder / f"decoder_{form}.onnx")
    prompt = np.random.default_rng(0).integers(3, 49152, (1, PROMPT))
    np.savez(folder / "prompt.npz", input_ids=prompt, attention_mask=np.ones_like(prompt))


def bench(folder: Path, layers: int, device: str) -> None:
    torch.set_grad_enabled(False)
    model = seeded_decoder(layers).to(device, torch.float16)
    given = {
        key: torch.from_numpy(x).to(device) for key, x in np.load(folder / "prompt.npz").items()
    }
    options = ["-i", folder / "prompt.npz", "--device", device]
    state = ["--state", "past_key_values.*=present.*"]
    opscope("run", folder / "decoder_float16.onnx", *options, *state, "-o", folder / "logits.npz")
    expected = model(**given).logits.double().cpu().numpy()
    noise = np.load(folder / "logits.npz")["logits"] - expected
    sqnr_db = 10 * np.log10(np.square(expected).sum() / np.square(noise).sum())

    def generate(tokens: int) -> float:
        start = time.perf_counter()
        counts = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        model.generate(**given, **counts, do_sample=False, cache_implementation="static").cpu()
        return time.perf_counter() - start

    for _ in range(3):
        generate(TOKENS)
    print("ready", flush=True)
    input()
    rounds: dict[str, list[tuple[float, float]]] = {peer: [] for peer in (*FORMS, "transformers")}
    for _ in range(2):
        for form in FORMS:
            counts = ["--decode", TOKENS, "--runs", 3, "--warmup", 2, "--format", "json"]
            ours = json.loads(opscope("bench", folder / f"decoder_{form}.onnx", *options, *counts))
            rounds[form].append((ours["first_token_us"] / 1000, ours["decode_tokens_per_s"]))
        whole, first = generate(TOKENS), generate(1)
        rounds["transformers"].append((1000 * first, (TOKENS - 1) / (whole - first)))
    medians = {k: list(map(statistics.median, zip(*v, strict=True))) for k, v in rounds.items()}
    print(json.dumps({"sqnr_db": sqnr_db, "runtimes": medians}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["export", "bench"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=30)
    args = parser.parse_args()
    if args.task == "bench":
        bench(args.folder, args.layers, args.device)
    else:
        export(args.folder, args.layers)


if __name__ == "__main__":
    main()
