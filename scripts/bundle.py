"""Makes a wheel that was built with conda-forge's toolchain need nothing but glibc 2.28.

The libraries go into it with their licences, under names that no other copy has. All but Python's
part is also written as an archive.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEWEST_GLIBC = 28
PLATFORM = f"manylinux_2_{NEWEST_GLIBC}_{platform.machine()}"
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux")
NVIDIA = re.compile(r"libcu(blas|dnn|da)|libnvrtc")
NVIDIA_WHEELS = ["$ORIGIN/../../nvidia/cu13/lib", "$ORIGIN/../../nvidia/cudnn/lib"]
BUILT_IN = {"cli11", "dlpack", "flatbuffers", "libarchive", "nlohmann_json"}

# A process must have only one of each. Beside PyTorch's, a second OpenMP would be a second pool of
# threads. With the usual name, whichever copy is loaded first serves both.
SHARED = {"libgomp.so.1", "libgcc_s.so.1"}


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def is_elf(path: Path) -> bool:
    return path.is_file() and path.read_bytes()[:4] == b"\x7fELF"


def own_name(library: str) -> str:
    return library if library in SHARED else library.replace("lib", "libopscope-", 1)


def unshare_symbols(path: Path) -> None:
    """The loader merges a GNU_UNIQUE symbol with any namesake, and two libstdc++ then crash."""
    unique, plain = 10, 1
    content = bytearray(path.read_bytes())
    start, size, count = struct.unpack_from("<Q10xHH", content, 0x28)
    for header in range(start, start + size * count, size):
        kind, offset, length = struct.unpack_from("<4xI16xQQ", content, header)
        for info in range(offset + 4, offset + length, 24) if kind == 11 else ():  # SHT_DYNSYM
            if content[info] >> 4 == unique:
                content[info] = plain << 4 | content[info] & 15
    path.write_bytes(content)


def add_libraries(package: Path, toolchain: Path) -> set[Path]:
    """Returns those that it has copied."""
    patchelf = toolchain / "bin/patchelf"
    copied: set[Path] = set()
    waiting = [path for path in package.rglob("*") if is_elf(path)]
    while waiting:
        path = waiting.pop()
        run("strip", "--strip-unneeded", path)
        unshare_symbols(path)
        folders = ["$ORIGIN", "$ORIGIN/lib", "$ORIGIN/../lib"]
        renames = []
        for name in run(patchelf, "--print-needed", path).split():
            source, target = toolchain / "lib" / name, package / "lib" / own_name(name)
            if NVIDIA.match(name):
                folders += NVIDIA_WHEELS
            elif not GLIBC.match(name) and not name.startswith("libopscope"):
                renames += ["--replace-needed", name, target.name]
                if not target.exists():
                    waiting.append(Path(shutil.copyfile(source, target)))
                    copied.add(source.resolve())
        if renames:
            run(patchelf, *renames, path)
        if path.name.startswith("libopscope-"):
            run(patchelf, "--set-soname", path.name, path)
        run(patchelf, "--set-rpath", ":".join(dict.fromkeys(folders)), path)
        versions = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", path))
        if (newest := max(map(int, versions), default=0)) > NEWEST_GLIBC:
            raise SystemExit(f"{path.name}: expected glibc 2.{NEWEST_GLIBC}, found 2.{newest}")
    return copied


def add_licences(folder: Path, toolchain: Path, libraries: set[Path]) -> None:
    lines = []
    for path in sorted(toolchain.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        files = {toolchain / name for name in record["files"]}
        if record["name"] in BUILT_IN or files & libraries:
            texts = Path(record["extracted_package_dir"], "info/licenses")
            if texts.exists():
                shutil.copytree(texts, folder / record["name"])
            lines.append(f"{record['name']} {record['version']}: {record['license']}\n")
    shutil.copytree(toolchain / "share/licenses/libstdc++", folder / "gcc-runtime")
    shutil.copy("/usr/share/common-licenses/GPL-3", folder / "gcc-runtime")
    nanobind = next(x for x in importlib.metadata.files("nanobind") or [] if x.name == "LICENSE")
    shutil.copyfile(nanobind.locate(), folder / "nanobind")
    shutil.copyfile("/usr/share/doc/libprotozero-dev/copyright", folder / "protozero")
    if frontend := os.environ.get("OPSCOPE_CUDNN_FRONTEND"):
        for text in Path(frontend).glob("*.dist-info/**/LICENSE*"):
            shutil.copyfile(text, folder / "cudnn-frontend")
        lines.append(
            "The CUDA module holds NVIDIA's CUDA runtime, under the CUDA Toolkit's EULA.\n"
        )
    (folder / "README").write_text(
        "These are conda-forge's builds, whose recipes name their sources. Each library in\n"
        "lib/ may be replaced by another build.\n\n" + "".join(lines)
    )


def write_archive(package: Path, licences: Path, target: Path) -> None:
    top = target.name.removesuffix(".tar.gz")
    with tarfile.open(target, "w:gz") as archive:
        for name in ("bin", "include", "lib"):
            archive.add(package / name, f"{top}/{name}")
        for path in (licences, *(ROOT / name for name in ("README.md", "docs", "examples"))):
            archive.add(path, f"{top}/share/doc/opscope/{path.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("wheel", "toolchain", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "wheel", "unpack", args.wheel, "--dest", scratch)
        (tree,) = Path(scratch).iterdir()
        (info,) = tree.glob("*.dist-info")
        libraries = add_libraries(tree / "opscope", args.toolchain)
        add_licences(info / "licenses/bundled", args.toolchain, libraries)
        tags = (info / "WHEEL").read_text().replace(f"-linux_{platform.machine()}", f"-{PLATFORM}")
        (info / "WHEEL").write_text(tags)
        run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", args.output)
        archive = args.output / f"{tree.name}-linux-{platform.machine()}.tar.gz"
        if not archive.exists():
            write_archive(tree / "opscope", info / "licenses", archive)


if __name__ == "__main__":
    main()
