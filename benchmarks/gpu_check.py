"""Checks and benchmarks opscope on this machine's GPU, and writes one report.

It needs CUDA 13 and Python with torch, torchvision and transformers, but no network. It goes on
after a failure, and skips what does not fit in its time.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from catalog import COMMAND, MODELS, inputs_path, model_path

HERE = Path(__file__).resolve().parent
RUN_CASES = COMMAND.with_name("opscope-run-cases")
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def opscope_environment() -> dict[str, str]:
    """Finds the bundle's libraries, and cuDNN and the rest inside PyTorch's packages."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = nvidia.submodule_search_locations or [] if nvidia else []
    folders = [COMMAND.parents[1] / "lib"]
    folders += [lib for root in roots for lib in sorted(Path(root).glob("*/lib"))]
    folders += [CUDA / "lib64", CUDA / "extras/CUPTI/lib64"]
    path = ":".join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))
    return {"OPSCOPE_LIBRARY_PATH": path, "OPSCOPE_CASES": str(HERE / "cases")}


class Report:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path = path
        self.deadline = time.monotonic() + seconds
        self.verdicts: list[str] = []
        path.write_text("")

    def add(self, title: str, verdict: str, details: str) -> None:
        self.verdicts.append(verdict)
        print(f"{verdict:8} {title}", flush=True)
        with self.path.open("a") as file:
            file.write(f"== {title}: {verdict}\n{details.strip()[-6000:]}\n\n")

    def run(self, title: str, *command: object, limit: float = 90) -> None:
        start = time.monotonic()
        if self.deadline - start < 5:
            return self.add(title, "skipped", "out of time")
        try:
            done = subprocess.run(
                [str(part) for part in command],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=min(limit, self.deadline - start),
            )
            verdict, output = "failed" if done.returncode else "passed", done.stdout
        except subprocess.TimeoutExpired as late:
            verdict, output = "failed", (late.stdout or b"") + b"\nout of time"
        except OSError as error:
            verdict, output = "failed", str(error).encode()
        took = time.monotonic() - start
        self.add(title, verdict, f"{output.decode(errors='replace').strip()}\n({took:.0f} s)")

    def finish(self) -> int:
        counts = [f"{self.verdicts.count(kind)} {kind}" for kind in ("passed", "failed", "skipped")]
        with self.path.open("a") as file:
            file.write(", ".join(counts) + "\n")
        print(f"The report is {self.path}\n{', '.join(counts)}")
        return 1 if "failed" in self.verdicts else 0


def check_sanitizer(report: Report, device: str) -> None:
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{CUDA / 'bin'}")
    for tool in ("memcheck", "racecheck"):
        title = f"compute-sanitizer {tool}"
        if device == "cpu" or not sanitizer:
            report.add(title, "skipped", "it needs a GPU and compute-sanitizer")
            continue
        # The libraries' own shared-memory protocols are not ours to check.
        only = ["--kernel-name", "kns=opscope"] if tool == "racecheck" else []
        options = ["--tool", tool, "--error-exitcode", 9, "--target-processes", "all", *only]
        report.run(title, sanitizer, *options, RUN_CASES, device, limit=60)


def check_all(report: Report, device: str, precision: str, folder: Path) -> None:
    torch_task = [sys.executable, HERE / "gpu_model.py"]
    if device != "cpu":
        report.run("the card", "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv")
    report.run("op cases", RUN_CASES, device)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        for name in MODELS:
            pool.submit(report.run, f"{name}: export", *torch_task, "export", folder, name)
    for name in MODELS:
        case = model_path(folder, name, "legacy"), inputs_path(folder, name, padded=True)
        report.run(f"{name}: against the CPU", RUN_CASES, device, *case)
    for name in ("resnet18", "minilm"):
        model, inputs = model_path(folder, name, "legacy"), inputs_path(folder, name)
        same_bits = COMMAND.with_name("opscope-same-bits")
        report.run(f"{name}: observing changes no bit", same_bits, model, inputs, device)
        options = ["-i", inputs, "--device", device, "--top", 12, "--runs", 10, "--device-kernels"]
        for each in ["fp32"] if device == "cpu" else ["fp32", "tf32", "fp16", "bf16"]:
            report.run(
                f"{name}: profile, {each}", COMMAND, "profile", model, *options, "--precision", each
            )
    for name in MODELS:
        options = ["--device", device, "--precision", precision]
        report.run(f"{name}: latency, {precision}", *torch_task, "bench", folder, name, *options)
    check_sanitizer(report, device)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu proves the bundle without a GPU")
    parser.add_argument("--precision", default="fp32", help="of the benchmark")
    parser.add_argument("--seconds", type=float, default=460, help="the time for everything")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the exported models")
    args = parser.parse_args()
    os.environ.update(opscope_environment(), HF_HUB_OFFLINE="1")
    report = Report(args.output, args.seconds)
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        check_all(report, args.device, args.precision, folder)
    return report.finish()


if __name__ == "__main__":
    raise SystemExit(main())
