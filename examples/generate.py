"""Continues a text with a language model, through its own tokenizer, and says where the time goes.

    python generate.py FOLDER "The capital of France is"

FOLDER holds the model and its tokenizer.json, as ONNX Runtime GenAI's builder writes them. This
needs the package `tokenizers`.
"""

import sys
from pathlib import Path

import numpy as np
import opscope
from tokenizers import Tokenizer


def main(folder: Path, text: str) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    executor = opscope.DebugExecutor(opscope.Model.load(folder))
    executor.set_input("input_ids", np.array([tokenizer.encode(text).ids]))
    print(text + tokenizer.decode(executor.decode(32)[0].tolist()))
    print(executor.profile(decode=32).grouped("module").phases[1].to_table(max_rows=6))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
