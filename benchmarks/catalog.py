"""The benchmark models and where their files are kept."""

import argparse
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
# In a GPU bundle, the programs lie beside the scripts.
COMMAND = (HERE if (HERE / "bin").exists() else HERE.parent / "build/release") / "bin/opscope"

# Short name to Hugging Face name. MobileNetV2 has seeded weights.
MODELS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenetv2": "",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "vit": "google/vit-base-patch16-224",
}
TEXT_MODELS = ("minilm", "distilgpt2")
EXPORTERS = ["legacy", "dynamo"]


def model_path(folder: Path, name: str, exporter: str) -> Path:
    return folder / f"{name}.{exporter}.onnx"


def gpu_model_path(folder: Path, stem: str) -> Path:
    """NAME_half is the float16 file. The legacy exporter mixes dtypes in a float16 attention."""
    return model_path(folder, stem, "dynamo" if stem.endswith("_half") else "legacy")


def inputs_path(folder: Path, name: str, padded: bool = False) -> Path:
    return folder / f"{name}.{'padded' if padded else 'inputs'}.npz"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every script here takes."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the exported models are")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    return parser


def decoder_parser(description: str | None) -> argparse.ArgumentParser:
    """The same for the scripts on language models."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where the exported models are")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="its name on the hub"
    )
    return parser


def decoder_folder(args: argparse.Namespace) -> Path:
    return Path(args.folder, "decoders", args.model.split("/")[-1])


def add_case_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exporter", choices=EXPORTERS, default="legacy")
    parser.add_argument("--zoo", metavar="GLOB", help="these models of the zoo instead")


def chosen_cases(args: argparse.Namespace) -> dict[str, tuple[Path, Path]]:
    """Each model's file and its inputs, by name."""
    if args.zoo:
        found = sorted(args.folder.glob(f"zoo/{args.zoo}.onnx"))
        return {path.stem: (path, inputs_path(path.parent, path.stem)) for path in found}
    return {
        name: (model_path(args.folder, name, args.exporter), inputs_path(args.folder, name))
        for name in args.models
    }


def opscope(*arguments: object) -> str:
    """Runs the command that `./dev build` leaves, and returns its standard output."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout
