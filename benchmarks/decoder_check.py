"""Checks a language model from decoder_models.py against transformers and ONNX Runtime.

In float32, 64 greedy tokens must be those of transformers: on five prompts, one at a time and as a
left-padded batch. In 4 and 8 bits, each node must agree with ONNX Runtime on its own inputs.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from catalog import EXPORTERS, decoder_folder, decoder_parser, opscope
from peers import onnxruntime_session

hub: Any = transformers
TOKENS = 64
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    "Once upon a time, in a village at the edge of a great forest, there lived",
    "1, 1, 2, 3, 5, 8,",
    "To make a good cup of tea, you should first",
]
# Of a node's largest error to its largest value. A tie that rounds the other way, as an activation
# goes to 8 bits, moves a result by more than float32 would.
TOLERANCES = {"MatMulNBits": 2e-3}
TOLERANCE = 1e-5


def check_tokens(name: str, folder: Path, scratch: Path) -> bool:
    tokenizer = hub.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = hub.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.generation_config = hub.GenerationConfig(max_new_tokens=TOKENS, pad_token_id=0)
    wrong = dict.fromkeys(["fp32", *EXPORTERS], 0)
    for texts in [*([prompt] for prompt in PROMPTS), PROMPTS]:
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        expected = model.generate(**batch)[:, -TOKENS:].tolist()
        np.savez(scratch / "in.npz", **{key: value.numpy() for key, value in batch.items()})
        for form in wrong:
            found = opscope(
                "run",
                folder / form,
                "-i",
                scratch / "in.npz",
                "--decode",
                TOKENS,
                "--format",
                "json",
            )
            wrong[form] += sum(
                a != b for a, b in zip(json.loads(found)["tokens"], expected, strict=True)
            )
    for form, count in wrong.items():
        print(f"{form:7} {2 * len(PROMPTS) - count} of {2 * len(PROMPTS)} rows equal transformers'")
    return not any(wrong.values())


def run_alone(model: onnx.ModelProto, node: onnx.NodeProto, known: dict[str, Any]) -> list[Any]:
    feed = {name: known[name] for name in node.input if name in known}
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
        )
        for name, value in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    weights = [each for each in model.graph.initializer if each.name in node.input]
    graph = onnx.helper.make_graph([node], "node", inputs, outputs, weights)
    alone = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    return list(onnxruntime_session(alone.SerializeToString(), 1).run(None, feed))


def check_nodes(folder: Path, scratch: Path) -> bool:
    """On a prompt of 24 tokens, and on the token after it."""
    model = onnx.load(folder / "model.onnx")
    options = ["--shape", "input_ids=1x24", "--decode", 2, "--save-inputs", scratch / "in.npz"]
    opscope("dump", folder, *options, "-o", scratch / "dump.npz")
    dump, known = np.load(scratch / "dump.npz"), dict(np.load(scratch / "in.npz"))
    worst: dict[str, float] = {}
    for call in ("@0", "@1"):
        known |= {key.removesuffix(call): dump[key] for key in dump if key.endswith(call)}
        for node in model.graph.node:
            if node.output[0] == "logits" and call == "@0":  # It is given the last token alone.
                known[node.input[0]] = known[node.input[0]][:, -1:]
            for name, theirs in zip(
                filter(None, node.output), run_alone(model, node, known), strict=True
            ):
                error = np.abs(np.float64(theirs) - known[name]).max() / max(
                    np.abs(theirs).max(), 1e-30
                )
                worst[node.op_type] = max(worst.get(node.op_type, 0), error)
        known |= {
            key.replace("present", "past_key_values"): known[key]
            for key in known
            if key.startswith("present")
        }
        known |= {
            "input_ids": known["logits"].argmax(-1),
            "attention_mask": np.ones((1, 25), np.int64),
        }
    print(
        f"{folder.name:7} {len(model.graph.node)} nodes; the largest errors:",
        ", ".join(f"{op} {error:.1e}" for op, error in worst.items() if error),
    )
    return all(error <= TOLERANCES.get(op, TOLERANCE) for op, error in worst.items())


def main() -> None:
    args = decoder_parser(__doc__).parse_args()
    folder = decoder_folder(args)
    with tempfile.TemporaryDirectory() as scratch:
        results = [check_nodes(folder / form, Path(scratch)) for form in ("int4", "int8")]
        results.append(check_tokens(args.model, folder, Path(scratch)))
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
