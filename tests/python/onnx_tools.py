"""Small ONNX models, built from arrays and run both by ONNX Runtime and by the command."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LEVELS = onnxruntime.GraphOptimizationLevel


class Input:
    """An operand that is given to each run, and is not a weight."""

    def __init__(self, value):
        self.value = np.asarray(value)


class Builder:
    """`b.Relu(x)` adds a node and gives its output's name; `b.ms_Gelu(x)` is com.microsoft's.

    An operand is a name, an Input, None if omitted, or a weight. Python's floats are float32.
    """

    def __init__(self, opset=21):
        self.opset = opset
        self.nodes, self.weights, self.inputs = [], {}, {}

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = f"v{len(self.weights) + len(self.inputs)}"
        if isinstance(value, Input):
            self.inputs[name] = value.value
        else:
            self.weights[name] = np.asarray(value, np.float32 if type(value) is float else None)
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            name = f"n{len(self.nodes)}"
            results = [f"{name}_{i}" for i in range(outputs)]
            inputs = [self.operand(each) for each in operands]
            domain = "com.microsoft" if op.startswith("ms_") else None
            self.nodes.append(
                helper.make_node(
                    op.removeprefix("ms_"), inputs, results, name, domain=domain, **attributes
                )
            )
            return results[0] if outputs == 1 else results

        return add

    def model(self, outputs=None):
        graph = helper.make_graph(
            self.nodes,
            "g",
            [declared(name, value) for name, value in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output],
            [numpy_helper.from_array(value, name) for name, value in self.weights.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def declared(name, value):
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape)


def session(model, level=LEVELS.ORT_DISABLE_ALL, save_as=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.optimized_model_filepath = str(save_as or "")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def quantize_file(original, target, samples):
    """To the QDQ form, with int8 activations, calibrated on these inputs."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(original, target, Reader())


def run_command(opscope, model, inputs, *options):
    onnx.save(model, opscope.folder / "model.onnx")
    np.savez(opscope.folder / "in.npz", **inputs)
    opscope("run", "model.onnx", *(["-i", "in.npz"] if inputs else []), "-o", "out.npz", *options)
    with np.load(opscope.folder / "out.npz") as found:
        return [found[output.name] for output in model.graph.output]


def assert_gives(opscope, builder, expected, tolerance=2e-5, levels=0):
    """On both sets of kernels. Floats are within `tolerance` of the tensor's largest value."""
    for kernels in ("fast", "reference"):
        found = run_command(opscope, builder.model(), builder.inputs, "--kernels", kernels)
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            limit = tolerance * np.abs(theirs).max() if theirs.dtype.kind == "f" else levels
            np.testing.assert_allclose(ours.astype(float), theirs, 0, limit, err_msg=kernels)


def planned_kernels(opscope, model, *options):
    """Without their variants, and without the copies between layouts."""
    onnx.save(model, opscope.folder / "model.onnx")
    steps = opscope.json("inspect", "model.onnx", "--plan", *options)["steps"]
    return [step["kernel"].split("/")[0] for step in steps if step["op"] != "Copy"]
