"""Small models and adapters for the tests of other runtimes."""

import numpy as np
import onnx
from onnx_tools import Builder, Input

F32 = {"onnxruntime": [], "openvino": ["--runtime-option", "INFERENCE_PRECISION_HINT=f32"]}

# ONNX Runtime, but for a Conv whose Relu lets a tenth of the negatives through while the two are
# fused: that is, while nobody asks for the tensor between them.
LEAKY_ADAPTER = """
import onnx
import onnxruntime as ort

class Session:
    def __init__(self, request):
        model = onnx.load(request.model)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in request.tensors)
        nodes = {node.name: node for node in model.graph.node}
        if "n2" in nodes and "n3" in nodes and "n2_0" not in request.tensors:
            nodes["n3"].op_type = "LeakyRelu"
            nodes["n3"].attribute.append(onnx.helper.make_attribute("alpha", 0.1))
        self.session = ort.InferenceSession(model.SerializeToString())
        self.inputs = request.inputs

    def run(self):
        self.values = self.session.run(None, self.inputs)

    def tensors(self):
        return {each.name: value for each, value in zip(self.session.get_outputs(), self.values)}
"""


def on(runtime):
    return ["--runtime", runtime, *F32.get(runtime, [])]


def save(opscope, builder, outputs=None, name="m.onnx"):
    """Gives the words that name the model and its inputs."""
    onnx.save(builder.model(outputs), opscope.folder / name)
    np.savez(opscope.folder / "in.npz", **builder.inputs)
    return [name, "-i", "in.npz"]


def normal(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def cnn(kernels=(3, 3, 3), size=16):
    """Conv n0, Relu n1; Conv n2, Relu n3; Conv n4, Add n5, Relu n6; a pool, and Gemm n9."""
    rng, b = np.random.default_rng(0), Builder()

    def conv(x, k):
        return b.Conv(x, normal(rng, 32, 32, k, k), normal(rng, 32), pads=[k // 2] * 4)

    first = b.Relu(conv(Input(rng.standard_normal((1, 32, size, size), np.float32)), kernels[0]))
    x = b.Relu(b.Add(conv(b.Relu(conv(first, kernels[1])), kernels[2]), first))
    b.Gemm(b.Flatten(b.GlobalAveragePool(x)), normal(rng, 10, 32), transB=1)
    return b


def mlp():
    """MatMul n0, Add n1, GELU written out as n2 to n6, MatMul n7 and Softmax n8."""
    rng, b = np.random.default_rng(0), Builder(17)
    x = b.Add(
        b.MatMul(Input(rng.standard_normal((1, 8, 32), np.float32)), normal(rng, 32, 64)),
        normal(rng, 64),
    )
    x = b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5)
    b.Softmax(b.MatMul(x, 8 * normal(rng, 64, 16)))
    return b


def with_an_unknown_op():
    """MatMul n0, then an op that only ONNX Runtime has, then MatMul n2."""
    rng, b = np.random.default_rng(0), Builder()
    x = b.MatMul(Input(normal(rng, 8, 8)), normal(rng, 8, 8))
    b.MatMul(b.ms_SampleOp(x), normal(rng, 8, 4))
    return b
