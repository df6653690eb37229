"""Seeded float models with random attributes, in the patterns that ONNX Runtime's tools rewrite."""

import numpy as np
import onnx
from onnx_tools import Builder, Input, session


class RandomModel:
    """A few layers on images, and then a few on rows. `self.x` is the latest tensor."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.b = Builder(self.pick(13, 17, 21))
        shape = (self.pick(1, 2), self.pick(3, 4, 8, 16, 20), *self.random.integers(5, 11, 2))
        self.shapes = {}
        self.x = self.b.operand(Input(self.random.standard_normal(shape, np.float32)))
        self.shapes[self.x] = shape
        either = [self.activation, self.join, self.scale]
        images = [self.conv] * 4 + [self.pool, self.resize, self.pad, self.rearrange, *either]
        rows = [self.gemm, self.gemm, self.matmul, self.normalize, self.lstm, *either]
        for _ in range(self.pick(1, 2, 3, 4)):
            self.pick(*images)()
        outputs = [self.x]
        self.add("Flatten", self.x, axis=self.pick(1, 2, 3))
        for _ in range(self.pick(1, 2, 3)):
            self.pick(*rows)()
        self.inputs = self.b.inputs
        self.model = onnx.shape_inference.infer_shapes(self.b.model([*outputs, self.x]))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape, depth=1):
        return self.random.normal(0, depth**-0.5, shape).astype(np.float32)

    @property
    def shape(self):
        return self.shapes[self.x]

    def add(self, op, *operands, **attributes):
        self.x = getattr(self.b, op)(*operands, **attributes)
        self.shapes[self.x] = tuple(session(self.b.model()).get_outputs()[0].shape)
        return self.x

    def window(self, dilates):
        kernel = [self.pick(1, min(2, size), min(3, size), min(3, size)) for size in self.shape[2:]]
        attributes = {"kernel_shape": kernel, "strides": [self.pick(1, 1, 2) for _ in kernel]}
        if self.pick(0, 0, 1) and min(kernel) > 1:
            return attributes | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        if dilates and min(self.shape[2:]) >= 5:
            attributes["dilations"] = [self.pick(1, 1, 2) for _ in kernel]
        return attributes | {"pads": [self.pick(0, size // 2) for size in kernel * 2]}

    def conv(self):
        channels, window = self.shape[1], self.window(dilates=True)
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        filters = self.pick(channels, groups * self.pick(2, 8, 16))
        shape = (filters, channels // groups, *window["kernel_shape"])
        bias = self.pick([], [self.weights(filters)])
        self.add(
            "Conv",
            self.x,
            self.weights(*shape, depth=np.prod(shape[1:])),
            *bias,
            group=groups,
            **window,
        )
        self.pick(self.activation, self.join, self.batch_norm, lambda: None)()

    def batch_norm(self):
        terms = [self.weights(self.shape[1]) for _ in range(4)]
        self.add("BatchNormalization", self.x, *terms[:3], np.abs(terms[3]) + 1)

    def pool(self):
        op = self.pick("MaxPool", "AveragePool")
        if self.pick(0, 0, 0, 1):
            return self.add(f"Global{op}", self.x)
        more = {"count_include_pad": self.pick(0, 1)} if op == "AveragePool" else {}
        window = self.window(dilates=op == "MaxPool")
        if "pads" in window and min(window["kernel_shape"]) > 1:
            more["ceil_mode"] = self.pick(0, 1)
        return self.add(op, self.x, **window, **more)

    def rearrange(self):
        if self.pick(0, 1):
            return self.add(
                "Transpose", self.x, perm=self.pick([0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 3, 2])
            )
        return self.add("Slice", self.x, [0], [99], [self.pick(1, 2, 3)], [2])

    def resize(self):
        if self.pick(0, 0, 1):
            filters = self.weights(self.shape[1], 8, 2, 3, depth=self.shape[1])
            self.add("ConvTranspose", self.x, filters, self.weights(8), strides=[2, 1])
            return
        mode = self.pick({"mode": "linear"}, {"mode": "nearest", "nearest_mode": "floor"})
        mapping = self.pick("asymmetric", "half_pixel")
        scales = np.float32([1, 1, 2, self.pick(1, 2)])
        self.add("Resize", self.x, None, scales, coordinate_transformation_mode=mapping, **mode)

    def pad(self):
        self.add("Pad", self.x, [0, 0, 1, self.pick(0, 2), 0, 0, 0, 1], *self.pick([], [0.5]))

    def activation(self):
        x, op = (
            self.x,
            self.pick(
                "Relu",
                "Relu",
                "Clip",
                "LeakyRelu",
                "HardSigmoid",
                "Sigmoid",
                "Tanh",
                "swish",
                "gelu",
            ),
        )
        if op == "swish":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if op == "gelu":
            erf = self.add("Erf", self.add("Div", x, 2**0.5))
            return self.add("Mul", self.add("Mul", x, self.add("Add", erf, 1.0)), 0.5)
        bounds = [self.pick(0.0, -1.0), self.pick(1.0, 6.0)] if op == "Clip" else []
        alpha = {"alpha": self.pick(0.1, 0.3)} if op in ("LeakyRelu", "HardSigmoid") else {}
        return self.add(op, x, *bounds, **alpha)

    def join(self):
        x, op = self.x, self.pick("Add", "Add", "Mul", "Concat", "Where", "gate")
        other = self.pick(*(name for name, shape in self.shapes.items() if shape == self.shape))
        if op == "gate" and len(self.shape) == 4:
            self.add("Mul", x, self.add("Sigmoid", self.add("GlobalAveragePool", x)))
        elif op == "Where":
            self.add(op, self.weights(*self.shape) > 0, x, other)
        elif op != "gate":
            self.add(op, x, other, **({"axis": 1} if op == "Concat" else {}))

    def scale(self):
        shape = self.pick((), (self.shape[1], *[1] * (len(self.shape) - 2)), self.shape[-1:])
        self.add(self.pick("Add", "Mul"), self.x, np.asarray(self.weights(*shape)))

    def gemm(self):
        flips = {"transA": self.pick(0, 1), "transB": self.pick(0, 1)}
        m, k = self.shape[::-1] if flips["transA"] else self.shape
        n = self.pick(1, 7, 20, min(m, 24))
        matrix = self.weights(*((n, k) if flips["transB"] else (k, n)), depth=k)
        bias = self.pick(
            [], *([self.weights(*each)] for each in [(n,), (n,), (1, n), (m, 1), (1,)])
        )
        factors = {"alpha": self.pick(1.0, 1.0, 0.5), "beta": self.pick(1.0, 1.0, 2.0)}
        self.add("Gemm", self.x, matrix, *bias, **flips, **factors)
        self.pick(self.activation, lambda: None)()

    def matmul(self):
        if self.pick(0, 1):
            self.add("Transpose", self.x)
        self.add(
            "MatMul", self.x, self.weights(self.shape[1], self.pick(5, 16), depth=self.shape[1])
        )
        self.pick(self.scale, self.activation, lambda: None)()

    def normalize(self):
        if self.b.opset < 17 or self.shape[1] < 8 or self.pick(0, 1):
            return self.add("Softmax", self.x, axis=self.pick(0, 1))
        terms = [self.weights(self.shape[1]) for _ in range(2)]
        return self.add("LayerNormalization", self.x, *terms, epsilon=0.01)

    def lstm(self):
        direction, hidden = self.pick("forward", "reverse", "bidirectional"), self.pick(3, 8)
        count = 1 + (direction == "bidirectional")
        weights = [self.weights(count, 4 * hidden, k, depth=k) for k in (self.shape[1], hidden)]
        steps = self.add("Unsqueeze", self.x, [self.pick(0, 1)])
        self.add(
            "LSTM",
            steps,
            *weights,
            self.weights(count, 8 * hidden),
            direction=direction,
            hidden_size=hidden,
        )
        self.add("Flatten", self.x, axis=3)
