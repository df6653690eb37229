"""Reading a case of test vectors back, compiling it, and running it in LiteRT's interpreter."""

import json
import re
import subprocess

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema


class Case:
    """Its macros and arrays, without their prefix, from the headers' text."""

    def __init__(self, folder):
        self.folder, self.name = folder, folder.name
        text = "".join(path.read_text() for path in folder.glob("*.h"))
        macros = re.findall(rf"#define {self.name.upper()}_(\w+) (\S+)", text)
        self.macros = {name: json.loads(value.rstrip("f")) for name, value in macros}
        self.arrays = {}
        for kind, name, body in re.findall(
            rf"const (\w+)_t {self.name}_(\w+)\[\d+\] = {{(.*?)}}", text, re.S
        ):
            self.arrays[name] = np.array([int(word) for word in body.split(",")], kind)

    def levels(self, tensor):
        (node,) = json.loads((self.folder / "model.json").read_text())["nodes"]
        entry = node["metadata"][tensor]
        return np.array(entry["scales"], np.float32), entry["zero_point"]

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


def filled(kind, **fields):
    value = getattr(schema, kind + "T")()
    for name, field in fields.items():
        setattr(value, name, field)
    return value


class LiteRt:
    """A model of one op. LiteRT works out the multipliers, the padding and the bounds itself."""

    def __init__(self):
        self.tensors, self.buffers, self.feed = [], [filled("Buffer")], {}

    def tensor(self, kind, shape, levels, data=None, axis=0):
        scales, zero = levels
        if data is not None:
            self.buffers.append(filled("Buffer", data=data.view(np.uint8)))
        coding = filled(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=[zero] * len(scales),
            quantizedDimension=axis,
        )
        buffer = 0 if data is None else len(self.buffers) - 1
        kind = getattr(schema.TensorType, str(kind).upper())
        self.tensors.append(
            filled("Tensor", shape=shape, type=kind, buffer=buffer, quantization=coding)
        )
        return len(self.tensors) - 1

    def input(self, values, levels):
        index = self.tensor(values.dtype, values.shape, levels)
        self.feed[index] = values
        return index

    def run(self, op, inputs, output, options_kind, **options):
        code = getattr(schema.BuiltinOperator, op)
        operator = filled(
            "Operator",
            inputs=inputs,
            outputs=[output],
            builtinOptionsType=getattr(schema.BuiltinOptions, options_kind),
            builtinOptions=filled(options_kind, **options),
        )
        graph = filled(
            "SubGraph",
            tensors=self.tensors,
            inputs=list(self.feed),
            outputs=[output],
            operators=[operator],
        )
        codes = [filled("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=2)]
        model = filled(
            "Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=self.buffers
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        session = interpreter.Interpreter(
            model_content=bytes(builder.Output()),
            experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        )
        session.allocate_tensors()
        for index, values in self.feed.items():
            session.set_tensor(index, values)
        session.invoke()
        return session.get_tensor(output)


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
    inputs = [model.input(case.arrays[name].reshape(shape), case.levels(name)) for name in names]
    dtype = case.arrays[names[0]].dtype
    output = model.tensor(dtype, [1], case.levels("output"))
    if op == "softmax":
        return model.run("SOFTMAX", inputs, output, "SoftmaxOptions", beta=1.0)
    activation = getattr(schema.ActivationFunctionType, spec.get("activation", "none").upper())
    options = {"fusedActivationFunction": activation}
    if op in ("add", "mul"):
        options |= {"potScaleInt16": False} if op == "add" else {}
        return model.run(op.upper(), inputs, output, op.title() + "Options", **options)

    (height, width), stride = spec.get("filter", [1, 1]), spec.get("stride", [1, 1])
    window = options | {"strideH": stride[0], "strideW": stride[1]}
    window["padding"] = getattr(schema.Padding, spec.get("padding", "valid").upper())
    if op.endswith("pool"):
        window |= {"filterHeight": height, "filterWidth": width}
        return model.run(op.upper() + "_2D", inputs, output, "Pool2DOptions", **window)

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
        return model.run(
            "FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", **options, **wide
        )
    window["dilationHFactor"], window["dilationWFactor"] = spec.get("dilation", [1, 1])
    if not axis:
        return model.run("CONV_2D", inputs, output, "Conv2DOptions", **window, **wide)
    window["depthMultiplier"] = filters // shape[-1]
    return model.run("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", **window)
