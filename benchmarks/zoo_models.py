"""Makes the wider set of models that `zoo_check.py` holds opscope to: speech, detection, recurrent,
quantized and optimised ones, and more families of image networks.

Each is NAME.onnx with NAME.inputs.npz, in the folder "zoo"."""

from __future__ import annotations

import argparse
import shutil
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from catalog import MODELS, inputs_path, model_path
from huggingface_hub import hf_hub_download
from networks import Batch, seeded_cnn
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

hub: Any = transformers
Maker = Callable[[Path], Batch]  # Writes a model, and returns inputs for it.
RANDOM = np.random.default_rng(0)


class Call(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model.eval()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(self.model, *inputs)


def export(module: torch.nn.Module, batch: Batch, path: Path, **options: Any) -> Batch:
    example = tuple(torch.from_numpy(value) for value in batch.values())
    options = {"dynamo": False, "opset_version": 17} | options
    with torch.no_grad():
        torch.onnx.export(module.eval(), example, path, input_names=list(batch), **options)
    return batch


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def tokens(count: int) -> Any:
    return RANDOM.integers(5, 5000, (1, count))


def whisper(part: str, path: Path) -> Batch:
    model = hub.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    if part == "encoder":
        encoder = Call(model.model.encoder, lambda m, x: m(x)[0])
        return export(encoder, {"features": normal(1, 80, 3000)}, path)

    def decode(m: Any, ids: torch.Tensor, states: torch.Tensor) -> Any:
        return m(decoder_input_ids=ids, encoder_outputs=(states,), use_cache=False).logits

    batch = {"ids": tokens(32), "states": normal(1, 1500, 384)}
    return export(Call(model, decode), batch, path, dynamo=True, opset_version=20, verbose=False)


def detr(path: Path) -> Batch:
    model = hub.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return export(Call(model, lambda m, x: m(x)[:2]), {"image": normal(1, 3, 480, 640)}, path)


def dinov2(path: Path) -> Batch:
    model = Call(hub.AutoModel.from_pretrained("facebook/dinov2-small"), lambda m, x: m(x)[0])
    axes = {"image": {2: "height", 3: "width"}}
    return export(model, {"image": normal(1, 3, 224, 224)}, path, dynamic_axes=axes)


def t5(path: Path) -> Batch:
    def translate(m: Any, ids: torch.Tensor, mask: torch.Tensor, targets: torch.Tensor) -> Any:
        return m(ids, mask, decoder_input_ids=targets, use_cache=False).logits

    model = hub.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    batch = {"ids": tokens(64), "mask": np.ones((1, 64), np.int64), "targets": tokens(32)}
    axes = {"ids": {1: "source"}, "mask": {1: "source"}, "targets": {1: "target"}}
    return export(Call(model, translate), batch, path, dynamic_axes=axes)


def cached_gpt2(path: Path) -> Batch:
    """Its outputs are the logits, and then the next values of the inputs after the mask."""

    def step(m: Any, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = hub.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        positions = (mask.cumsum(1) - 1)[:, -1:]
        logits = m(ids, cache, attention_mask=mask, position_ids=positions).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    past = {f"past{i}": normal(1, 12, 16, 64) for i in range(12)}
    batch = {"ids": tokens(1), "mask": np.ones((1, 17), np.int64)} | past
    axes = {"mask": {1: "total"}} | {name: {2: "past"} for name in past}
    model = hub.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return export(Call(model, step), batch, path, dynamic_axes=axes)


def published(file: str, path: Path) -> Batch:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)
    return dict(np.load(inputs_path(path.parents[1], "minilm")))


def piper(path: Path) -> Batch:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copy(hf_hub_download("rhasspy/piper-voices", voice), path)
    phonemes = RANDOM.integers(14, 60, (1, 61))
    phonemes[0, 1::2] = 0
    no_noise = np.array([0, 1, 0], np.float32)
    return {"input": phonemes, "input_lengths": np.array([61]), "scales": no_noise}


def unet(path: Path) -> Batch:
    """Upward by transposed convolution, bilinear interpolation and repetition, in turn."""
    nn = torch.nn

    def block(wide: int, narrow: int, norm: Callable[[int], torch.nn.Module]) -> torch.nn.Module:
        first = [nn.Conv2d(wide, narrow, 3, padding=1), norm(narrow), nn.ReLU()]
        return nn.Sequential(*first, nn.Conv2d(narrow, narrow, 3, padding=1), nn.ReLU())

    down = [block(a, b, nn.BatchNorm2d) for a, b in ((3, 32), (32, 64), (64, 128), (128, 256))]
    grow = [
        nn.ConvTranspose2d(256, 128, 2, 2),
        nn.Upsample(None, 2, "bilinear"),
        nn.Upsample(None, 2),
    ]
    up = [
        block(256, 128, nn.BatchNorm2d),
        block(192, 64, partial(nn.GroupNorm, 8)),
        block(96, 32, nn.InstanceNorm2d),
    ]

    def forward(m: Any, x: torch.Tensor) -> Any:
        skips = [down[0](x)]
        for each in down[1:]:
            skips.append(each(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for enlarge, each in zip(grow, up, strict=True):
            x = each(torch.cat([enlarge(x), skips.pop()], 1))
        return m[0](x).softmax(1)

    model = nn.ModuleList([nn.Conv2d(32, 5, 1), *down, *grow, *up])
    return export(Call(model, forward), {"image": normal(1, 3, 256, 256)}, path)


def tagger(path: Path) -> Batch:
    nn = torch.nn
    lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
    model = nn.ModuleList([nn.Embedding(5000, 128), lstm, nn.Linear(512, 17)])
    tag = Call(model, lambda m, x: m[2](m[1](m[0](x))[0]).log_softmax(-1))
    return export(tag, {"words": tokens(64)}, path, dynamic_axes={"words": {1: "length"}})


def ssd(path: Path) -> Batch:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=21, score_thresh=0.05
    )
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():  # One training pass gives the batch norms real statistics.
        model.train().head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
    detect = Call(model, lambda m, x: tuple(m([x])[0].values()))
    return export(detect, {"image": RANDOM.random((3, 320, 320), np.float32)}, path)


def family(name: str, path: Path) -> Batch:
    return export(seeded_cnn(name), {"image": normal(1, 3, 224, 224)}, path)


def original(name: str, path: Path) -> tuple[Path, Batch]:
    """A benchmark model, or one of the families, which are made first."""
    if name not in MODELS:
        name = f"family_{name}"
        return path.with_stem(name), dict(np.load(inputs_path(path.parent, name)))
    folder = path.parents[1]
    return model_path(folder, name, "legacy"), dict(np.load(inputs_path(folder, name)))


class Calibration:
    def __init__(self, batches: Iterator[Batch]) -> None:
        self.get_next = lambda: next(batches, None)


def static(name: str, form: str, per_channel: bool, path: Path) -> Batch:
    source, batch = original(name, path)
    # QOperator is for unsigned activations. QDQ's default is signed.
    signed = form == "QDQ" and "unsigned" not in path.stem
    activations = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    quantization.quantize_static(
        source,
        path,
        Calibration(iter([batch])),
        quantization.QuantFormat[form],
        ["MatMul"] if "input_ids" in batch else None,  # A quantized mask would be meaningless.
        per_channel,
        activation_type=activations,
    )
    return batch


def dynamic(name: str, path: Path) -> Batch:
    source, batch = original(name, path)
    quantization.quantize_dynamic(source, path)
    return batch


def optimized(name: str, kind: str, heads: int, size: int, then: str, path: Path) -> Batch:
    source, batch = original(name, path)
    model = optimizer.optimize_model(str(source), kind, heads, size, opt_level=0)
    if then == "float16":
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    if then == "int8":
        quantization.quantize_dynamic(
            path, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
        )
    return batch


FAMILIES = (
    "squeezenet1_1",
    "shufflenet_v2_x0_5",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "regnet_y_400mf",
    "densenet121",
    "convnext_tiny",
    "swin_t",
)
MAKERS: dict[str, Maker] = {
    "whisper_encoder": partial(whisper, "encoder"),
    "whisper_decoder": partial(whisper, "decoder"),
    "detr": detr,
    "dinov2": dinov2,
    "t5": t5,
    "cached_gpt2": cached_gpt2,
    "published_minilm": partial(published, "model"),
    "piper": piper,
    "unet": unet,
    "tagger": tagger,
    "ssd": ssd,
    **{f"family_{name}": partial(family, name) for name in FAMILIES},
    **{
        f"int8_{name}_unsigned_qdq": partial(static, name, "QDQ", True)
        for name in ("resnet18", "resnet50", "mobilenetv2", "squeezenet1_1", "efficientnet_b0")
    },
    "int8_resnet50_qdq": partial(static, "resnet50", "QDQ", True),
    "int8_resnet50_operators": partial(static, "resnet50", "QOperator", False),
    "int8_mobilenetv2_qdq": partial(static, "mobilenetv2", "QDQ", True),
    "int8_minilm_dynamic": partial(dynamic, "minilm"),
    "int8_minilm_qdq": partial(static, "minilm", "QDQ", False),
    "int8_minilm_operators": partial(static, "minilm", "QOperator", True),
    "int8_optimized_minilm": partial(optimized, "minilm", "bert", 12, 384, "int8"),
    "float16_optimized_minilm": partial(optimized, "minilm", "bert", 12, 384, "float16"),
    "optimized_minilm": partial(optimized, "minilm", "bert", 12, 384, ""),
    "optimized_distilgpt2": partial(optimized, "distilgpt2", "gpt2", 12, 768, ""),
    "optimized_vit": partial(optimized, "vit", "vit", 12, 768, ""),
}


def main() -> None:
    global RANDOM
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the benchmark models are")
    parser.add_argument("--models", nargs="+", choices=MAKERS, default=list(MAKERS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # Tracing warns about every Python condition on a shape.
    (args.folder / "zoo").mkdir(exist_ok=True)
    for name in args.models:
        inputs = inputs_path(args.folder / "zoo", name)
        if not inputs.exists():
            print(f"making {name}", flush=True)
            torch.manual_seed(0)
            RANDOM = np.random.default_rng(0)
            np.savez(inputs, **MAKERS[name](args.folder / "zoo" / f"{name}.onnx"))


if __name__ == "__main__":
    main()
