"""Runs every linter. clang-tidy skips a unit that has passed with the same content and headers."""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
INCLUDE_FOLDERS = ("src", "include", "tests")
# Each may include only itself and those before it.
LAYERS = [
    "runtime",
    "graph",
    "formats",
    "kernels",
    "planner",
    "executor",
    "reports",
    "debug",
    "vectors",
    "runtimes",
    "remote",
    "mix",
]
KERNEL_ONLY_HEADERS = re.compile(r"#include <(hwy/|oneapi/|cuda|cublas|cudnn|cupti|nvtx)")


def sources() -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.check_output([*command, "*.h", "*.c", "*.cc", "*.cu"], cwd=ROOT, text=True)
    return [ROOT / name for name in listed.splitlines() if (ROOT / name).exists()]


@functools.cache
def includes(path: Path) -> list[Path]:
    """The project's own headers that a file includes."""
    names = re.findall(r'#include ["<](.+)[">]', path.read_text())
    folders = [path.parent, *(ROOT / folder for folder in INCLUDE_FOLDERS)]
    return [folder / name for name in names for folder in folders if (folder / name).is_file()]


def layer(path: Path) -> int:
    top, below, *_ = path.relative_to(ROOT).parts
    return -1 if top == "include" else LAYERS.index(below) if top == "src" else len(LAYERS)


def includes_point_one_way(files: list[Path]) -> bool:
    problems = [
        f"{path} must not include {header}"
        for path in files
        for header in includes(path)
        if layer(header) > layer(path)
    ]
    problems += [
        f"{path} includes a header that belongs with the kernels"
        for path in files
        if layer(path) not in (LAYERS.index("kernels"), len(LAYERS))
        and KERNEL_ONLY_HEADERS.search(path.read_text())
    ]
    for problem in problems:
        print(problem)
    return not problems


def fingerprint(path: Path, settings: str) -> str:
    seen, pending = {path}, [path]
    while pending:
        fresh = set(includes(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    contents = [settings, *(each.read_text() for each in sorted(seen))]
    return hashlib.sha256("\0".join(contents).replace(str(ROOT), "").encode()).hexdigest()


def clang_tidy(program: str, files: list[Path]) -> bool:
    passed = Path(os.environ["OPSCOPE_CACHE"]) / "clang-tidy"
    passed.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([program, "--version"], text=True)
    settings = version + (ROOT / ".clang-tidy").read_text()

    def check(entry: dict[str, str]) -> bool:
        command = entry["command"].replace(" -Werror", "")
        stamp = passed / fingerprint(Path(entry["file"]), settings + command)
        if stamp.exists():
            return True
        extra = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]
        done = subprocess.run(
            [program, "-p", BUILD, "--quiet", *extra, entry["file"]], capture_output=True, text=True
        )
        if done.returncode == 0:
            stamp.touch()
        else:
            print(done.stdout or done.stderr, flush=True)
        return done.returncode == 0

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    units = BUILD.glob("**/units/*.cc")
    ours = {str(path) for path in (*files, *units) if path.suffix == ".cc"}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(check, (each for each in entries if each["file"] in ours))))


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llvm", required=True, help="the version of clang-format and clang-tidy")
    parser.add_argument("--fix", action="store_true", help="only apply the formatters")
    args = parser.parse_args()
    files = sources()
    clang_format = f"clang-format-{args.llvm}"
    if args.fix:
        results = {
            "clang-format": succeeds(clang_format, "-i", *files),
            "ruff": succeeds("ruff", "check", "--select", "I", "--fix")
            & succeeds("ruff", "format"),
        }
    else:
        results = {
            "includes": includes_point_one_way(files),
            "clang-format": succeeds(clang_format, "--dry-run", "--Werror", *files),
            "ruff": succeeds("ruff", "check") & succeeds("ruff", "format", "--check"),
            "mypy": succeeds("mypy"),
            "clang-tidy": clang_tidy(f"clang-tidy-{args.llvm}", files),
        }
    for name, passed in results.items():
        print(f"{name}: {'ok' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
