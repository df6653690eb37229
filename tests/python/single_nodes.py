"""Small ONNX models, run by the command and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def untyped(*names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def model_of(nodes, inputs, opset, outputs=None, weights=None):
    """By default, the outputs are those of every node."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    outputs = outputs or [name for node in nodes for name in node.output if name]
    stored = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", declared, untyped(*outputs), stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def one_node(op, values, opset, outputs=1, **attributes):
    """The model and its inputs. None omits an input."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(values)]
    inputs = {name: np.asarray(value) for name, value in zip(names, values, strict=True) if name}
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    return model_of([node], inputs, opset), inputs


def save(opscope, model, inputs):
    """The arguments that name them."""
    onnx.save(model, opscope.folder / "m.onnx")
    np.savez(opscope.folder / "in.npz", **inputs)
    return ["m.onnx", *(["-i", "in.npz"] if inputs else [])]


def run(opscope, model, inputs, kernels="fast"):
    opscope("run", *save(opscope, model, inputs), "--kernels", kernels, "-o", "out.npz")
    with np.load(opscope.folder / "out.npz") as found:
        return [found[each.name] for each in model.graph.output]


def run_peer(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_gives(opscope, model, inputs, expected, tolerance=1e-5):
    """On the fast and on the reference kernels. Integers must be exact."""
    for kernels in ("fast", "reference"):
        found = run(opscope, model, inputs, kernels)
        for output, ours, right in zip(model.graph.output, found, expected, strict=True):
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(
                    ours, right, tolerance, tolerance, err_msg=output.name, strict=True
                )
            else:
                np.testing.assert_array_equal(ours, right, err_msg=output.name, strict=True)


def assert_like_peer(opscope, model, inputs, tolerance=1e-5):
    assert_gives(opscope, model, inputs, run_peer(model, inputs), tolerance)


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def noise(*shape):
    return np.random.default_rng(shape).uniform(-2, 2, shape).astype(np.float32)
