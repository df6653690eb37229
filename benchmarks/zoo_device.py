"""Holds the zoo in 16 bits on a device, by default the simulated one, against the CPU.

Each model runs under `--precision fp16`, and each float32 one also as the float16 file that ONNX
Runtime's converter makes of it. Models whose ops multiply integers are left out, and so is the
float16 SSD, in which that converter leaves a tensor undefined. A step on the CPU is a failure.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
from catalog import COMMAND, inputs_path
from onnxruntime.transformers.float16 import convert_float_to_float16

ON_INTEGERS = ("_dynamic", "_operators", "int8_optimized")


def check(path: Path, device: str) -> bool:
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        files = {"fp16": path}
        if not path.stem.startswith(("int8", "float16", "ssd")):
            files["float16"] = Path(folder, path.name)
            half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
            onnx.save(half, files["float16"])
        for form, file in files.items():
            inputs = inputs_path(path.parent, path.stem)
            command = [COMMAND.with_name("opscope-run-cases"), device, form, file, inputs]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
            lines = [line.split(".onnx: ")[-1] for line in done.stdout.splitlines()[:-1]]
            print(f"{path.stem:36} {form:8} {'; '.join(lines) or done.stderr}", flush=True)
            passed &= done.returncode == 0
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are")
    parser.add_argument("--zoo", default="*", metavar="GLOB")
    parser.add_argument("--device", default="sim")
    args = parser.parse_args()
    paths = sorted(args.folder.glob(f"zoo/{args.zoo}.onnx"))
    paths = [path for path in paths if not any(word in path.stem for word in ON_INTEGERS)]
    with ThreadPoolExecutor(2) as pool:
        return 0 if all([*pool.map(lambda path: check(path, args.device), paths)]) else 1


if __name__ == "__main__":
    raise SystemExit(main())
