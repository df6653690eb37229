"""Checks and benchmarks opscope on this machine's GPU, and writes one report.

It needs CUDA 13 and Python with torch, torchvision, transformers and onnx, but no network. It
goes on after a failure, and skips what does not fit in its time.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from catalog import COMMAND, MODELS, gpu_model_path, inputs_path

HERE = Path(__file__).resolve().parent
RUN_CASES = COMMAND.with_name("opscope-run-cases")
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
CASE_FORMS = ("fp32", "fp16", "bf16", "float16", "bfloat16")
TARGETS = {"1": 1.3, "32": 1.0}  # By batch: float16's geometric mean over the fastest peer.
PARTS = ("cases", "models", "profiles", "speed", "sanitizer")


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

    def run(self, title: str, *command: object, limit: float = 120) -> None:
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


class Checks:
    def __init__(self, report: Report, device: str, precision: str, folder: Path) -> None:
        self.report, self.device, self.precision, self.folder = report, device, precision, folder
        self.pool = ThreadPoolExecutor(os.cpu_count())
        self.on_gpu = device != "cpu"

    def together(self, jobs: dict[str, list[Any]]) -> None:
        list(self.pool.map(lambda title: self.report.run(title, *jobs[title]), jobs))

    def task(self, name: str, task: str) -> list[Any]:
        if name == "decoder":
            return [sys.executable, HERE / "gpu_decoder.py", task, self.folder]
        options = ["--precision", self.precision]
        return [sys.executable, HERE / "gpu_model.py", task, self.folder, name, *options]

    def export(self) -> None:
        stems = [*(f"{name}_half" for name in MODELS), "decoder", *MODELS]
        self.together({f"{stem}: export": self.task(stem, "export") for stem in stems})

    def cases(self) -> None:
        forms = CASE_FORMS if self.on_gpu else ["fp32"]
        self.together({f"op cases, {form}": [RUN_CASES, self.device, form] for form in forms})

    def models(self) -> None:
        jobs: dict[str, list[Any]] = {}
        for name in MODELS if self.on_gpu else []:
            for stem, form in ((name, "fp32"), (name, "fp16"), (f"{name}_half", "float16")):
                case = gpu_model_path(self.folder, stem), inputs_path(self.folder, stem, True)
                jobs[f"{name}, {form}: against the CPU"] = [RUN_CASES, self.device, form, *case]
        for form in ("float16", "int4") if self.on_gpu else []:
            case = self.folder / f"decoder_{form}.onnx", self.folder / "prompt.npz"
            jobs[f"decoder, {form}: against the CPU"] = [
                RUN_CASES,
                self.device,
                "float16",
                *case,
                6,
            ]
        for stem in ("resnet18", "minilm", "resnet18_half", "minilm_half"):
            case = gpu_model_path(self.folder, stem), inputs_path(self.folder, stem)
            program = COMMAND.with_name("opscope-same-bits")
            jobs[f"{stem}: observing changes no bit"] = [program, *case, self.device]
        self.together(jobs)

    def profiles(self) -> None:
        options = ["--device", self.device, "--top", 12, "--runs", 10, "--device-kernels"]
        for name in ("resnet18", "minilm"):
            case = [gpu_model_path(self.folder, name), "-i", inputs_path(self.folder, name)]
            for each in ["fp32", "tf32", "fp16", "bf16"] if self.on_gpu else ["fp32"]:
                title = f"{name}: profile, {each}"
                self.report.run(title, COMMAND, "profile", *case, *options, "--precision", each)

    def speed(self) -> None:
        """The peers compile side by side, and then each process has the device to itself."""
        names = [*MODELS, *(["decoder"] if self.precision == "fp16" else [])]
        pipe, processes = subprocess.PIPE, {}
        for name in names:
            seconds = max(1, int(self.report.deadline - time.monotonic()))
            command = ["timeout", seconds, *self.task(name, "bench"), "--device", self.device]
            with (self.folder / f"{name}.log").open("w") as log:
                processes[name] = subprocess.Popen(
                    list(map(str, command)), stdin=pipe, stdout=pipe, stderr=log, text=True
                )
        for process in processes.values():
            assert process.stdout
            next((line for line in process.stdout if line == "ready\n"), None)
        ratios: dict[str, list[float]] = {size: [] for size in TARGETS}
        for name, process in processes.items():
            output = process.communicate("\n")[0]
            log_text = (self.folder / f"{name}.log").read_text()[-1500:]
            if process.returncode:
                self.report.add(f"{name}: speed", "failed", log_text)
            elif name == "decoder":
                self.judge_decoder(json.loads(output), log_text)
            else:
                lines = [log_text]
                for size, times in json.loads(output).items():
                    ours = times.pop("opscope")
                    ratios[size].append(min(times.values(), default=0) / ours)
                    peers = ", ".join(f"{peer} {ms:.3f}" for peer, ms in times.items())
                    lines.append(f"batch {size}: {ours:.3f} ms; {peers}: {ratios[size][-1]:.2f} x")
                self.report.add(f"{name}: speed", "passed", "\n".join(lines))
        for size, each in ratios.items():
            mean = statistics.geometric_mean(each) if len(each) == len(MODELS) and all(each) else 0
            target = TARGETS[size] if self.precision == "fp16" and self.on_gpu else 0
            verdict = "passed" if mean > target else "failed"
            self.report.add(
                f"speed at batch {size}", verdict, f"{mean:.2f} x; the target is {target}"
            )

    def judge_decoder(self, result: dict[str, Any], log_text: str) -> None:
        lines = [log_text, f"the prompt's logits are {result['sqnr_db']:.1f} dB from transformers'"]
        for runtime, (first, rate) in result["runtimes"].items():
            lines.append(f"{runtime}: the first token in {first:.2f} ms, then {rate:.0f} a second")
        verdict = "passed" if result["sqnr_db"] > 36 else "failed"
        self.report.add("decoder: speed", verdict, "\n".join(lines))

    def sanitizer(self) -> None:
        program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{CUDA / 'bin'}")
        if not self.on_gpu or not program:
            return self.report.add("compute-sanitizer", "skipped", "it needs a GPU, and that tool")
        jobs = {}
        for tool in ("memcheck", "racecheck"):
            # The libraries' own shared-memory protocols are not ours to check.
            only = ["--kernel-name", "kns=opscope"] if tool == "racecheck" else []
            options = ["--tool", tool, "--error-exitcode", 9, "--target-processes", "all", *only]
            for form in ("fp32", "fp16", "float16"):
                jobs[f"{tool}, {form}"] = [program, *options, RUN_CASES, self.device, form]
        self.together(jobs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu proves the bundle without a GPU")
    parser.add_argument("--precision", default="fp16", help="of the benchmark")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=560, help="the time for everything")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the exported models")
    args = parser.parse_args()
    os.environ.update(opscope_environment(), HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1")
    os.environ.update(OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive")  # Jobs share the cores.
    report = Report(args.output, args.seconds)
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        checks = Checks(report, args.device, args.precision, folder)
        if checks.on_gpu:
            report.run("the card", "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv")
        if {"models", "profiles", "speed"} & set(args.parts):
            checks.export()
        for part in args.parts:
            getattr(checks, part)()
    return report.finish()


if __name__ == "__main__":
    raise SystemExit(main())
