"""Runs every fuzz target from seeds that opscope itself writes.

By default it is a short run with a fixed seed. With --minutes it goes on past any fault, keeps what
it finds in --folder, and lists each kind.
"""

import argparse
import collections
import io
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/python"))

import test_tvm  # noqa: E402
import tflite_cases  # noqa: E402

RUNS = {
    "run": 4000,
    "graph_json": 4000,
    "onnx": 8000,
    "tflite": 3000,
    "tensor_files": 20000,
    "documents": 400,
    "spec": 400,
}
LONGEST = 16384
SAMPLES = ROOT / "tests/released/v1"
BUILTIN_CASES = [
    {"op": "transpose_conv", "shape": [1, 2, 2, 2], "out_channels": 2, "filter": 3, "stride": 2},
    {"op": "batch_matmul", "shape2": [2, 4], "adj_y": True},
    {"op": "pad", "pad_before": [0, 1, 2], "pad_value": 1},
    {"op": "svdf", "out_channels": 2, "rank": 2, "memory": 3},
    {"op": "lstm", "out_channels": 2, "cell_clip": 1},
]


def make_seeds(programs, folder):
    def add(target, content):
        if len(content) <= LONGEST:
            (folder / target).mkdir(parents=True, exist_ok=True)
            counts[target] += 1
            (folder / target / f"seed{counts[target]}").write_bytes(content)

    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([programs / "opscope-export-cases", scratch, "--onnx"], check=True)
        for path in sorted(Path(scratch).iterdir()):
            if path.suffix == ".json":
                add("graph_json", path.read_bytes())
                add("run", path.read_bytes())
            elif path.suffix == ".onnx":
                add("onnx", path.read_bytes())
                if counts["onnx"] % 4 == 0:
                    add("run", path.read_bytes())
    for op, (kinds, _) in tflite_cases.MAKERS.items():
        for kind in kinds:
            add("tflite", tflite_cases.Case(op, kind, 0).content())
    graph = json.dumps(test_tvm.GRAPH)
    for text in [graph, "/* c */ " + graph[:-1] + ', "x": [NaN, -Infinity,],} // d']:
        for encoding in ("utf-8-sig", "utf-16"):
            add("graph_json", text.encode(encoding))
    weights = test_tvm.params(test_tvm.WEIGHTS)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in {"mod.json": graph.encode(), "mod.params": weights}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    add("graph_json", archive.getvalue())

    add("tensor_files", weights)
    text, one = test_tvm.text, struct.pack("<Q", 1)
    kernel = text("k") * 2 + one + bytes([3, 64, 1, 0]) + one + text("blockIdx.x")
    cuda = text("cuda") + text("ptx") + one + kernel + text("code")
    for record in [test_tvm.factory(test_tvm.GRAPH, test_tvm.WEIGHTS), cuda]:
        add("tensor_files", test_tvm.text(struct.pack("<Q", 1) + record))
    for array in [np.eye(2, 3, dtype=">f4", order="F"), np.array(True), np.zeros((0, 2), "i8")]:
        np.save(plain := io.BytesIO(), array)
        add("tensor_files", plain.getvalue())
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as npz:
                npz.writestr(zipfile.ZipInfo("x.npy"), plain.getvalue(), method)
            add("tensor_files", packed.getvalue())
    add("tensor_files", b"\x08\x02\x10\x01\x42\x01x\x4a\x08" + bytes(8))
    add("tensor_files", b"\x08\x02\x10\x07\x3a\x02\x01\x02")

    for path in sorted(SAMPLES.rglob("*")):
        kind = {".safetensors": "tensor_files", ".json": "documents", ".txt": "spec"}
        if path.suffix in kind:
            add(kind[path.suffix], path.read_bytes())
    for path in (SAMPLES / "graph.json", ROOT / "examples/small_cnn.json"):
        add("run", path.read_bytes())
    add("documents", b'{"task": "diff", "which": 1, "subject": {"inputs": [{"shape": [1]}]}}')
    add("documents", b"[::1]:7460")
    add("spec", (ROOT / "examples/vectors.json").read_bytes())
    newer = [{"name": "c", "shape": [2, 3, 4]} | case for case in BUILTIN_CASES]
    for case in json.loads((SAMPLES / "spec.json").read_text())["cases"] + newer:
        add(
            "spec",
            json.dumps({"format": "opscope-vectors", "version": 1, "cases": [case]}).encode(),
        )


def fuzz(programs, folder, target, options):
    (folder / "found").mkdir(exist_ok=True)
    limits = [f"-max_len={LONGEST}", "-timeout=30", "-rss_limit_mb=3000"]
    return subprocess.run(
        [
            programs / "opscope-fuzz",
            f"-artifact_prefix={folder}/found/{target}-",
            *limits,
            *options,
        ],
        env=os.environ | {"OPSCOPE_FUZZ_TARGET": target, "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
        errors="replace",
    )


def kinds_of_fault(programs, folder, target):
    kinds = {}
    for path in sorted((folder / "found").glob(f"{target}-*"), key=lambda p: p.stat().st_size):
        again = fuzz(programs, folder, target, [path])
        if again.returncode != 0:
            kinds.setdefault(" ".join(re.findall("SUMMARY: (.*)", again.stderr)), path)
    return kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the sanitized build's bin folder")
    parser.add_argument("--minutes", type=float, help="for each target")
    parser.add_argument("--targets", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fuzz")
    args = parser.parse_args()
    folder = args.folder.absolute() / ("long" if args.minutes else "short")
    if not args.minutes:
        shutil.rmtree(folder, ignore_errors=True)
    make_seeds(args.programs, folder)

    def run(target):
        options = ["-seed=1", f"-runs={RUNS[target]}", "-reload=0"]
        if args.minutes:
            options = [f"-ignore_{kind}=1" for kind in ("crashes", "timeouts", "ooms")]
            options += ["-fork=1", f"-max_total_time={round(60 * args.minutes)}"]
        done = fuzz(args.programs, folder, target, [*options, folder / target])
        progress = re.findall(r"^#\d+.*cov: \d+", done.stderr, re.MULTILINE)
        print(f"{target}: {progress[-1] if progress else done.stderr}", flush=True)
        kinds = kinds_of_fault(args.programs, folder, target)
        for kind, path in kinds.items():
            print(f"  {kind}\n    {path}", flush=True)
        return bool(progress) and not kinds and (bool(args.minutes) or done.returncode == 0)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(run, args.targets))) else 1


if __name__ == "__main__":
    raise SystemExit(main())
