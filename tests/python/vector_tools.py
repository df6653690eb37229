"""Reading a case of test vectors back, compiling it, and running it in LiteRT's interpreter."""

import json
import re
import subprocess

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_models import Net, litert

BRACKETS = str.maketrans("{}", "[]")


class Case:
    """Its macros and arrays, without their prefix, from the headers' text."""

    def __init__(self, folder):
        self.folder, self.name = folder, folder.name
        text = "".join(path.read_text() for path in folder.glob("*.h"))
        macros = re.findall(rf"#define {self.name.upper()}_(\w+) (.+)", text)
        self.macros = {
            name: json.loads(value.rstrip("f").translate(BRACKETS)) for name, value in macros
        }
        self.arrays = {}
        for kind, name, body in re.findall(
            rf"const (\w+)_t {self.name}_(\w+)\[\d+\] = {{(.*?)}}", text, re.S
        ):
            self.arrays[name] = np.array([int(word) for word in body.split(",")], kind)

    def levels(self, tensor):
        (node,) = json.loads((self.folder / "model.json").read_text())["nodes"]
        entry = node["metadata"][tensor]
        return np.array(entry["scales"], np.float32), entry["zero_point"]

    def tflite_output(self):
        feed = np.load(self.folder / "inputs.npz")
        return litert_run((self.folder / "model.tflite").read_bytes(), lambda it: feed[it["name"]])

    def real_output(self):
        if "OUTPUT_SCALE" in self.macros:
            scale = self.macros["OUTPUT_SCALE"]
        else:
            (scale,), _ = self.levels("output")
        return (
            self.arrays["output_ref"].astype(float) - self.macros["OUTPUT_OFFSET"]
        ) * scale, scale


def compile_c(folder, source):
    """Returns what the program prints."""
    (folder / "main.c").write_text(source)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["gcc", *flags, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], text=True)


def litert_run(content, value_of):
    session = litert(content)
    for each in session.get_input_details():
        session.set_tensor(each["index"], value_of(each))
    session.invoke()
    return session.get_tensor(session.get_output_details()[0]["index"])


class LiteRt(Net):
    """A model of one op. LiteRT works out the multipliers, the padding and the bounds itself."""

    def __init__(self):
        super().__init__()
        self.feed = {}

    def given(self, values, levels):
        index = self.input(values.dtype, values.shape, levels)
        self.feed[index] = values
        return index

    def run(self, op, inputs, output, kind=None, **options):
        self.op(op, inputs, output, kind, **options)
        return litert_run(self.content(), lambda each: self.feed[each["index"]])


def litert_output(spec, case, dense_as_conv=True):
    """From the spec's sizes, the headers' tensors and the recorded scales.

    LiteRT's reference FULLY_CONNECTED scales in floating point, so its integer arithmetic for such
    a layer is that of a 1x1 CONV_2D.
    """
    model, op, shape = LiteRt(), spec["op"], spec["shape"]
    if op == "fully_connected":
        depth = int(np.prod(shape[1:]))
        shape = [shape[0], 1, 1, depth] if dense_as_conv else [shape[0], depth]
    names = ["input1", "input2"] if op in ("add", "mul") else ["input"]
    inputs = [model.given(case.arrays[name].reshape(shape), case.levels(name)) for name in names]
    dtype = case.arrays[names[0]].dtype
    output = model.tensor(dtype, [1], case.levels("output"))
    if op == "softmax":
        return model.run("SOFTMAX", inputs, output, "Softmax", beta=1.0)
    activation = getattr(schema.ActivationFunctionType, spec.get("activation", "none").upper())
    options = {"fusedActivationFunction": activation}
    if op in ("add", "mul"):
        options |= {"potScaleInt16": False} if op == "add" else {}
        return model.run(op.upper(), inputs, output, op.title(), **options)

    (height, width), stride = spec.get("filter", [1, 1]), spec.get("stride", [1, 1])
    window = options | {"strideH": stride[0], "strideW": stride[1]}
    window["padding"] = getattr(schema.Padding, spec.get("padding", "valid").upper())
    if op.endswith("pool"):
        window |= {"filterHeight": height, "filterWidth": width}
        return model.run(op.upper() + "_2D", inputs, output, "Pool2D", **window)

    filters, axis = spec["out_channels"], 3 if op == "depthwise_conv" else 0
    sizes = [filters, height, width, shape[-1] // spec.get("groups", 1)]
    sizes = [1, height, width, filters] if axis else sizes[::3] if len(shape) == 2 else sizes
    weights = case.levels("weights")
    inputs.append(
        model.tensor(spec.get("weight_type", "int8"), sizes, weights, case.arrays["weights"], axis)
    )
    bias_type = spec.get("bias_type", "int32" if dtype == np.int8 else "int64")
    bias = case.arrays.get("biases", np.zeros(filters, bias_type))
    inputs.append(
        model.tensor(bias.dtype, [filters], (weights[0] * case.levels("input")[0], 0), bias)
    )
    wide = (
        {"quantizedBiasType": getattr(schema.TensorType, bias_type.upper())}
        if dtype == np.int16
        else {}
    )
    if len(shape) == 2:
        return model.run("FULLY_CONNECTED", inputs, output, "FullyConnected", **options, **wide)
    window["dilationHFactor"], window["dilationWFactor"] = spec.get("dilation", [1, 1])
    if not axis:
        return model.run("CONV_2D", inputs, output, "Conv2D", **window, **wide)
    window["depthMultiplier"] = filters // shape[-1]
    return model.run("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", **window)
