"""A maker of small random models for each builtin op. Each takes a `Case`, and adds its op."""

import numpy as np
from tflite_models import Net, random_values

KINDS = {"f": "float32", "s": "int8", "u": "uint8", "w": "int16", "i": "int32", "b": "bool"}
KINDS["d"] = "dynamic"  # Floats, with weights of 8 bits.
MAKERS = {}


class Case(Net):
    def __init__(self, name, kind, seed):
        super().__init__()
        self.name, self.rng, self.values = name, np.random.default_rng(seed), random_values
        self.is_dynamic = kind == "dynamic"
        self.kind = "float32" if self.is_dynamic else kind
        self.is_quantized = kind in ("int8", "uint8", "int16")
        MAKERS[name][1](self)

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def flip(self):
        return bool(self.between(0, 1))

    def sizes(self, rank=None):
        return self.between(1, 7, rank or self.between(1, 4))

    def levels(self, span=4.0):
        """For values of about that size."""
        if not self.is_quantized:
            return None
        span *= self.rng.uniform(0.5, 2)
        if self.kind == "int16":
            return np.float32(span / 32768), 0
        return np.float32(span / 128), self.between(-60, 60) + 128 * (self.kind == "uint8")

    def fixed(self, bits, zero):
        """The levels that an op demands of its output: for int8, 2^-bits and that zero point."""
        wide = (2.0**-15, 0) if self.kind == "int16" else None
        return {"int8": (2.0**-bits, zero), "uint8": (2.0**-bits, zero + 128)}.get(self.kind, wide)

    def x(self, shape, levels=None):
        self.last = levels or self.levels()
        return self.input(self.kind, shape, self.last)

    def y(self, levels=None, kind=None):
        return self.tensor(kind or self.kind, [1], None if kind else levels or self.levels())

    def same(self):
        return self.y(self.last)

    def add(self, inputs, outputs, kind=None, **options):
        return self.op(self.name, inputs, outputs, kind, **options)

    def activation(self):
        return {"fusedActivationFunction": self.between(0, 3)}

    def weights(self, shape, axis=None, size=1.0):
        """With a scale for each index of `axis`, at times."""
        if not self.is_quantized and not self.is_dynamic:
            return self.constant(random_values(self.rng, "f4", shape) * np.float32(size))
        if self.kind == "uint8":
            self.scales = np.float32([self.rng.uniform(0.5, 2) * size / 128])
            levels = self.scales, self.between(90, 170)
            return self.constant(random_values(self.rng, "u1", shape), levels)
        count = 1 if axis is None or (self.flip() and not self.is_dynamic) else shape[axis]
        self.scales = (self.rng.uniform(0.5, 2, count) * size / 128).astype("f4")
        values = self.rng.integers(-127, 128, shape, np.int8)
        return self.constant(values, (self.scales, 0), axis or 0)

    def bias(self, count):
        if not self.is_quantized:
            return self.constant(random_values(self.rng, "f4", [count]))
        kind = np.int64 if self.kind == "int16" else np.int32
        values = self.rng.integers(-5000, 5000, count, kind)
        return self.constant(values, (self.scales * self.last[0], 0))

    def window(self):
        strides = {"strideH": self.between(1, 3), "strideW": self.between(1, 3)}
        return strides | {"padding": self.between(0, 1)}


def makes(names, kinds):
    def add(maker):
        MAKERS.update({name: ([KINDS[k] for k in kinds], maker) for name in names.split()})
        return maker

    return add


@makes("CONV_2D DEPTHWISE_CONV_2D", "fsuwd")
def convolution(c):
    kernel, channels = c.between(1, 5, 2), c.between(1, 40 if c.flip() else 4)
    x = c.x([c.between(1, 2), *c.between(9, 20, 2), channels])
    options = c.window() | c.activation()
    options |= {"dilationHFactor": c.between(1, 2), "dilationWFactor": c.between(1, 2)}
    if c.name == "CONV_2D":
        filters = c.between(2, 80)
        w = c.weights([filters, *kernel, channels], 0, (np.prod(kernel) * channels) ** -0.5)
        return c.add([x, w, c.bias(filters)], c.y(), "Conv2D", **options)
    times = max(1, c.between(-2, 3)) if channels > 1 else 8
    w = c.weights([1, *kernel, channels * times], 3, np.prod(kernel) ** -0.5)
    inputs = [x, w, c.bias(channels * times)]
    return c.add(inputs, c.y(), "DepthwiseConv2D", depthMultiplier=times, **options)


@makes("TRANSPOSE_CONV", "fsuw")
def transposed_convolution(c):
    shape, kernel, filters, options = c.sizes(4), c.between(1, 4, 2), c.between(2, 20), c.window()
    x, size = c.x(shape), []
    for length, taps, axis in zip(shape[1:], kernel, "HW", strict=False):
        stride = options["stride" + axis]
        size.append((length - 1) * stride + taps if options["padding"] else length * stride)
    w = c.weights([filters, *kernel, shape[3]], 0, 0.3)
    inputs = [c.constant([shape[0], *size, filters]), w, x, c.bias(filters)]
    c.add(inputs, c.y(), "TransposeConv", **options, **c.activation())


@makes("FULLY_CONNECTED", "fsuwd")
def dense(c):
    shape, count = [*c.sizes(2), c.between(1, 150)], c.between(2, 90)
    x, w = c.x(shape), c.weights([count, shape[-1]], 0 if c.flip() else None, shape[-1] ** -0.5)
    options = c.activation() | {"keepNumDims": c.flip(), "asymmetricQuantizeInputs": c.flip()}
    c.add([x, w, c.bias(count) if c.between(0, 3) else -1], c.y(), "FullyConnected", **options)


# With 8-bit weights and two batch axes, LiteRT's reference kernel takes the wrong rows' scales.
@makes("BATCH_MATMUL", "fswd")
def batch_matmul(c):
    (m, k, n), batch, turns = c.between(1, 30, 3), c.sizes(2 - c.is_dynamic), (c.flip(), c.flip())
    turns = (False, turns[1]) if c.is_dynamic else turns
    a = c.x(batch + ([k, m] if turns[0] else [m, k]))
    shape = batch[0 if c.is_dynamic else c.between(0, 2) :] + ([n, k] if turns[1] else [k, n])
    b = c.weights(shape) if c.is_dynamic else c.x(shape)
    c.add([a, b], c.y(c.levels(30)), "BatchMatMul", adjX=turns[0], adjY=turns[1])


@makes("L2_POOL_2D", "f")
@makes("AVERAGE_POOL_2D MAX_POOL_2D", "fsuw")
def pool(c):
    x = c.x([c.between(1, 2), *c.between(5, 12, 2), c.between(1, 40)])
    size = {"filterHeight": c.between(1, 5), "filterWidth": c.between(1, 5)}
    c.add([x], c.same(), "Pool2D", **size, **c.window(), **c.activation())


def two_shapes(c):
    shape = c.sizes() if c.flip() else [9, 8, 37]
    other = [size if c.flip() else 1 for size in shape[c.between(0, len(shape) - 1) :]]
    return [(shape, shape), (shape, other), (other, shape)][c.between(0, 2)]


@makes("DIV", "f")
@makes("ADD SUB MUL", "fsuwi")
def arithmetic(c):
    if (c.name, c.kind) == ("MUL", "int16") and c.flip():
        inputs = [c.x([9, 99], c.fixed(7, 0)) for _ in range(2)]
        return c.add(inputs, c.tensor("int8", [1], (2**-7, 0)), "Mul")
    return c.add(
        [c.x(s) for s in two_shapes(c)], c.y(c.levels(6)), c.name.title(), **c.activation()
    )


@makes("SQUARED_DIFFERENCE", "fs")
@makes("POW", "fi")
@makes("LOGICAL_AND LOGICAL_OR", "b")
def pair(c):
    c.add([c.x(shape) for shape in two_shapes(c)], c.y(c.levels(20)))


@makes("FLOOR_DIV FLOOR_MOD", "fi")
def quotient(c):
    values = np.array(c.between(-50, 50, 9), c.kind), np.array([-7, 3, 2], c.kind)
    x = c.op("ADD", [c.x([9]), c.constant(values[0])], c.y(), "Add")
    c.add([x, c.constant(values[1].reshape(3, 1))], c.y())


@makes("MAXIMUM MINIMUM", "fsuwi")
def extreme(c):
    levels = c.levels()
    c.add([c.x(shape, levels) for shape in two_shapes(c)], c.same())


@makes("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "fsui")
def comparison(c):
    c.add([c.x(shape) for shape in two_shapes(c)], c.y(kind="bool"))


@makes("PRELU", "fsu")
def parametric_relu(c):
    x = c.x([2, 9, 9, 5])
    c.add([x, c.constant(random_values(c.rng, c.kind, [1, 1, 5]), c.levels(1))], c.y())


@makes("ADD_N", "fi")
def total(c):
    shape = c.sizes()
    c.add([c.x(shape) for _ in range(3)], c.y())


@makes("SELECT SELECT_V2", "fsi")
def select(c):
    shape, levels = c.between(2, 5, 3), c.levels()
    mask = shape if c.flip() else shape[:1] if c.name == "SELECT" else shape[1:]
    c.add([c.input("bool", mask), c.x(shape, levels), c.x(shape, levels)], c.same())


@makes("LOGICAL_NOT", "b")
@makes("NEG SIN COS FLOOR CEIL ROUND SIGN SQUARE ZEROS_LIKE", "f")
@makes("ELU", "fs")
@makes("ABS EXP", "fsw")
@makes("HARD_SWISH RELU_N1_TO_1 RELU_0_TO_1", "fsu")
@makes("RELU RELU6", "fsuw")
def unary(c):
    c.add([c.x([7, 300])], c.y())


@makes("LOG SQRT RSQRT", "fsw")
def of_positives(c):
    c.values = lambda rng, kind, shape: np.abs(random_values(rng, kind, shape) // 2 + 0).astype(
        kind
    )
    levels = c.levels(8)
    c.add([c.x([7, 300], levels and (levels[0], -abs(levels[1])))], c.y())


@makes("LEAKY_RELU", "fsuw")
def leaky(c):
    c.add([c.x([7, 300])], c.y(), "LeakyRelu", alpha=c.rng.uniform(0.01, 0.9))


@makes("GELU", "fsuw")
def gelu(c):
    c.add([c.x([7, 300])], c.y(), "Gelu", approximate=c.flip())


@makes("LOGISTIC TANH", "fsuw")
def sigmoid(c):
    c.add([c.x([7, 300])], c.y(c.fixed(7, 0) if c.name == "TANH" else c.fixed(8, -128)))


@makes("SOFTMAX", "fsuw")
def softmax(c):
    x = c.x([*c.sizes(2), c.between(1, 60)])
    c.add([x], c.y(c.fixed(8, -128)), "Softmax", beta=1.0 if c.flip() else 0.7)


@makes("LOG_SOFTMAX", "fsu")
def log_softmax(c):
    c.add([c.x([20, c.between(1, 60)])], c.y(c.fixed(4, 127)))


@makes("L2_NORMALIZATION", "fsu")
def normalize(c):
    c.add([c.x([5, 4, c.between(1, 60)])], c.y(c.fixed(7, 0)), "L2Norm")


@makes("LOCAL_RESPONSE_NORMALIZATION", "f")
def local_response(c):
    # LiteRT's reference kernel, unlike its others, drops a window's last channel. This has none.
    options = {"radius": c.between(7, 9), "bias": 2.0, "alpha": 0.3, "beta": 0.75}
    c.add([c.x(c.sizes(4))], c.y(), "LocalResponseNormalization", **options)


@makes("QUANTIZE", "suw")
def quantize(c):
    x = c.op("QUANTIZE", [c.input("float32", [7, 300])], c.y())
    c.kind = "int8" if c.kind != "int8" else KINDS["suw"[c.between(0, 2)]]
    c.op("DEQUANTIZE", [c.add([x], c.y())], c.y(kind="float32"))


@makes("DEQUANTIZE", "f")
def half_weights(c):
    weights = c.add([c.constant(random_values(c.rng, "f2", [6, 9]))], c.y())
    c.op("FULLY_CONNECTED", [c.x([3, 9]), weights, -1], c.y(), "FullyConnected")


@makes("CAST", "fib")
def cast(c):
    c.add([c.x(c.sizes())], c.y(kind=["float32", "int32", "bool", "int64"][c.between(0, 3)]))


@makes("REDUCE_ANY REDUCE_ALL", "b")
@makes("REDUCE_PROD", "fi")
@makes("MEAN SUM REDUCE_MAX REDUCE_MIN", "fsuwi")
def reduction(c):
    x = c.x(c.sizes(4))
    axes = [1, 2] if c.flip() else c.between(-4, 3, c.between(1, 3))
    y = c.y() if c.name in ("MEAN", "SUM") and c.flip() else c.same()
    c.add([x, c.constant(axes)], y, "Reducer", keepDims=c.flip())


@makes("ARG_MAX ARG_MIN", "fsui")
def extreme_index(c):
    kind, code = [("int32", 2), ("int64", 4)][c.between(0, 1)]
    inputs = [c.x([3, 5, 40]), c.constant([c.between(-1, 2)])]
    c.add(inputs, c.y(kind=kind), c.name.title().replace("_", ""), outputType=code)


@makes("TOPK_V2", "fsu")
def top(c):
    c.add([c.x([4, 50]), c.constant(c.between(1, 9))], [c.same(), c.y(kind="int32")])


@makes("CUMSUM", "fi")
def running_sum(c):
    inputs = [c.x(c.sizes(3)), c.constant(c.between(-1, 2))]
    c.add(inputs, c.y(), "Cumsum", exclusive=c.flip(), reverse=c.flip())


@makes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "fsuw")
def resize(c):
    way = c.between(0, 2)
    inputs = [c.x(c.sizes(4)), c.constant(c.between(1, 20, 2))]
    kind = c.name.title().replace("_", "")
    c.add(inputs, c.same(), kind, alignCorners=way == 1, halfPixelCenters=way == 2)


@makes("RESHAPE", "fs")
def reshape(c):
    if c.flip():
        return c.add([c.x([4, 6])], c.same(), "Reshape", newShape=[2, -1, 3])
    x = c.x([4, 6])
    size = c.op("SHAPE", [c.input("int8", [3, 8])], c.y(kind="int32"), "Shape", outType=2)
    c.tensors[size].shape = [2]
    return c.add([x, size], c.same())


@makes("SQUEEZE", "fs")
def squeeze(c):
    c.add([c.x([1, 4, 1, 3])], c.same(), "Squeeze", squeezeDims=[[], [0], [-2]][c.between(0, 2)])


@makes("EXPAND_DIMS", "fs")
def expand_dims(c):
    c.add([c.x([4, 3]), c.constant(c.between(-3, 2))], c.same())


@makes("TRANSPOSE", "fsw")
def transpose(c):
    shape = c.sizes()
    c.add([c.x(shape), c.constant(c.rng.permutation(len(shape)).tolist())], c.same())


@makes("CONCATENATION", "fsuwi")
def concatenate(c):
    shape, levels = c.sizes(3), None if c.kind == "uint8" else c.levels()
    inputs = [c.x(shape, levels) for _ in range(3)]
    c.add(inputs, c.same(), "Concatenation", axis=c.between(-3, 2))


@makes("PACK", "fsi")
def pack(c):
    shape, levels = c.sizes(2), c.levels()
    inputs = [c.x(shape, levels) for _ in range(3)]
    c.add(inputs, c.same(), "Pack", valuesCount=3, axis=c.between(-3, 2))


@makes("UNPACK SPLIT SPLIT_V", "fs")
def split(c):
    x = c.x([3, 6, 3])
    outputs = [c.same() for _ in range(3)]
    if c.name == "UNPACK":
        return c.add([x], outputs, "Unpack", num=3, axis=-c.between(0, 1))
    if c.name == "SPLIT":
        return c.add([c.constant(c.between(-3, 2)), x], outputs, "Split", numSplits=3)
    return c.add([x, c.constant([1, -1, 2]), c.constant(1)], outputs, "SplitV", numSplits=3)


@makes("STRIDED_SLICE", "fsi")
def strided_slice(c):
    steps = [[1, 2, -1, -2][k] for k in c.between(0, 3, 3)]
    shrink, spread = (c.between(0, 1) << c.between(0, 2) for _ in range(2))
    steps = [1 if shrink >> axis & 1 else step for axis, step in enumerate(steps)]
    begins = [c.between(0, 1) if step > 0 else c.between(-2, -1) for step in steps]
    ends = [c.between(3, 9) if step > 0 else c.between(0, 1) for step in steps]
    masks = {"beginMask": c.between(0, 7), "endMask": c.between(0, 7), "shrinkAxisMask": shrink}
    masks["ellipsisMask" if c.flip() else "newAxisMask"] = spread & ~shrink
    inputs = [c.x([5, 6, 7, 4]), *map(c.constant, (begins, ends, steps))]
    c.add(inputs, c.same(), "StridedSlice", **masks)


@makes("SLICE", "fs")
def part(c):
    begins = c.between(0, 3, 3)
    c.add([c.x([5, 6, 7]), c.constant(begins), c.constant([2, -1, 3])], c.same())
    c.tensors[-1].shape = [2, 6 - begins[1], 3]


@makes("PAD PADV2", "fsuw")
@makes("MIRROR_PAD", "fs")
def pad(c):
    inputs = [c.x(c.between(3, 6, 4)), c.constant(c.between(0, 2, (4, 2)))]
    if c.name == "PADV2":
        inputs.append(c.constant(random_values(c.rng, c.kind, [1]), c.last))
    mirror = {"kind": "MirrorPad", "mode": c.between(0, 1)} if c.name == "MIRROR_PAD" else {}
    c.add(inputs, c.same(), **mirror)


@makes("REVERSE_V2", "fs")
def reverse(c):
    c.add([c.x(c.sizes(3)), c.constant([c.between(0, 2)])], c.same())


@makes("GATHER", "fs")
def gather(c):
    axis = c.between(0, 2)
    options = {"axis": axis, "batchDims": int(axis == 1 and c.flip())}
    c.add([c.x([3, 4, 5]), c.input("int32", [3, 2])], c.same(), "Gather", **options)


@makes("GATHER_ND", "fs")
def gather_nd(c):
    c.add([c.x([3, 4, 5]), c.input("int32", [6, c.between(1, 3)])], c.same())


@makes("EMBEDDING_LOOKUP", "fd")
def embedding(c):
    c.add([c.input("int32", [5]), c.weights([4, 9], 0 if c.flip() else None)], c.y())


@makes("DYNAMIC_UPDATE_SLICE", "fs")
def update(c):
    c.add([c.x([3, 4, 5]), c.x([3, 1, 4], c.last), c.input("int32", [3])], c.same())


@makes("SPACE_TO_DEPTH DEPTH_TO_SPACE", "fs")
def exchange_depth(c):
    c.add([c.x([2, 4, 6, 8])], c.same(), c.name.title().replace("_", ""), blockSize=2)


@makes("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "fs")
def exchange_batch(c):
    axes = c.between(1, 2)
    x = c.x([6, *[5, 7][:axes], 3])
    c.add([x, c.constant([2, 3][:axes]), c.constant([[1, 2], [2, 0]][:axes])], c.same())


@makes("TILE BROADCAST_TO", "fs")
def repeat(c):
    c.add([c.x([1, 3, 1]), c.constant([2, 3, 4])], c.same())


@makes("FILL", "fi")
def fill(c):
    c.add([c.constant(c.sizes()), c.x([])], c.y())


@makes("RANGE", "fi")
def steps(c):
    bounds = [c.constant(np.array(value, c.kind)) for value in (c.between(-3, 3), 12, 2)]
    c.op("MUL", [c.add(bounds, c.y()), c.x([1])], c.y(), "Mul")


@makes("RANK BROADCAST_ARGS", "i")
def of_shapes(c):
    x = c.x([1, 1])
    size = c.add([x] if c.name == "RANK" else [c.constant([3, 1]), c.constant([4])], c.y())
    c.op("ADD", [size, x], c.y(), "Add")


@makes("ONE_HOT", "fi")
def one_hot(c):
    inputs = [c.input("int32", [4, 5]), c.constant(3), c.x([]), c.x([])]
    c.add(inputs, c.y(), "OneHot", axis=c.between(-1, 2))


@makes("ATAN2", "f")
def angle(c):
    c.add([c.x([7, 9]), c.x([7, 9])], c.y())


@makes("BITCAST", "i")
def bits(c):
    c.add([c.x([3, 2])], c.y(kind=["float32", "int8", "int64"][c.between(0, 2)]))


@makes("SCATTER_ND", "fi")
def scatter(c):
    c.add([c.input("int32", [6, 2]), c.x([6, 5]), c.constant([3, 4, 5])], c.y())


@makes("REVERSE_SEQUENCE", "f")
def reverse_sequence(c):
    time, batch = c.rng.permutation(3)[:2].tolist()
    inputs = [c.x([4, 4, 4]), c.constant(c.between(1, 4, 4))]
    c.add(inputs, c.y(), "ReverseSequence", seqDim=time, batchDim=batch)


@makes("CONV_3D", "f")
def volume(c):
    inputs = [c.x([1, 6, 7, 8, 3]), c.weights([*c.between(1, 3, 3), 3, 4]), c.bias(4)]
    options = c.window() | c.activation() | {"strideD": 2, "dilationHFactor": c.between(1, 2)}
    c.add(inputs, c.y(), "Conv3D", **options)


@makes("COMPLEX_ABS REAL IMAG", "f")
def spectrum(c):
    lengths = c.constant([2 ** c.between(0, 3), 2 ** c.between(1, 5)])
    both = c.op("RFFT2D", [c.x([3, *c.between(2, 12, 2)]), lengths], c.y(kind="complex64"))
    c.add([c.op("RESHAPE", [both, c.constant([3, -1])], c.y(kind="complex64"))], c.y())


@makes("RNN UNIDIRECTIONAL_SEQUENCE_RNN", "fd")
def recurrence(c):
    inputs = [c.x([2, 5] if c.name == "RNN" else [2, 2, 5]), c.weights([4, 5]), c.weights([4, 4])]
    inputs += [c.bias(4), c.tensor("float32", [2, 4], isVariable=True)]
    options = {"kind": "RNN"} if c.name == "RNN" else {"kind": "SequenceRNN", "timeMajor": c.flip()}
    c.add(inputs, c.y(), fusedActivationFunction=c.between(3, 4), **options)


@makes("SVDF", "fsd")
def svdf(c):
    (batch, rank, units, memory), depth = c.between(1, 4, 4), c.between(4, 30)
    x, filters = c.x([batch, depth]), rank * units
    features = c.weights([filters, depth], size=depth**-0.5)
    if c.is_quantized:
        wide = np.float32(c.rng.uniform(1, 2, 2) / 4096)
        times = c.constant(c.rng.integers(-2000, 2000, (filters, memory), "i2"), (wide[0], 0))
        bias = c.constant(c.between(-(10**6), 10**6, units), (wide.prod(), 0))
        state = c.tensor("int16", [batch, memory * filters], (wide[1], 0), isVariable=True)
    else:
        times, bias = c.weights([filters, memory]), c.bias(units)
        state = c.tensor("float32", [batch, memory * filters], isVariable=True)
    options = {"rank": rank, "fusedActivationFunction": 1, "asymmetricQuantizeInputs": c.flip()}
    c.add([x, features, times, bias, state], c.y(), "SVDF", **options)


@makes("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", "fsd")
def lstm(c):
    batch, steps, depth, cells = c.between(1, 3), c.between(1, 4), *c.between(4, 12, 2)
    is_coupled, has_peepholes, has_norms, projects, by_time = (c.flip() for _ in range(5))
    # LiteRT's integer peepholes take the output's width for the cell's.
    width = c.between(4, 12) if projects and not (has_peepholes and c.is_quantized) else cells
    sizes = [batch] if c.name == "LSTM" else [steps, batch] if by_time else [batch, steps]
    inputs = [c.x([*sizes, depth], c.levels(2))]
    hidden = c.levels(1)

    def gates(make, count=4):
        return [-1 if gate == 0 and is_coupled else make() for gate in range(count)]

    def reals(size, scale):
        values = c.rng.uniform(-1, 1, size)
        if not c.is_quantized:
            return c.constant(values.astype("f4"))
        return c.constant((values / scale).astype("i2" if scale > 2**-16 else "i4"), (scale, 0))

    inputs += gates(lambda: c.weights([cells, depth], size=0.5))
    inputs += gates(lambda: c.weights([cells, width], size=0.5))
    peephole = (lambda: reals(cells, 2**-15)) if c.is_quantized else (lambda: c.weights([cells]))
    inputs += gates(peephole, 3) if has_peepholes else [-1] * 3
    inputs += gates(lambda: reals(cells, 2**-16))
    inputs += [c.weights([width, cells], size=0.5), reals(width, 2**-16)] if projects else [-1, -1]
    inputs.append(c.tensor(c.kind, [batch, width], hidden, isVariable=True))
    cell = ("int16", (2.0 ** -c.between(10, 13), 0)) if c.is_quantized else ("float32", None)
    inputs.append(c.tensor(cell[0], [batch, cells], cell[1], isVariable=True))
    inputs += gates(lambda: reals(cells, 2**-12)) if has_norms else [-1] * 4
    inner = [c.tensor("int16", [0], (c.rng.uniform(1, 2) / 4096, 0)) for _ in range(4)]
    inner.append(c.tensor("int8", [0], (0.007, 3) if projects or not hidden else hidden))
    options = {"fusedActivationFunction": 4, "cellClip": c.between(0, 1) * 1.5}
    options |= {"projClip": c.between(0, 1) * 0.6, "asymmetricQuantizeInputs": c.flip()}
    kind = "LSTM" if c.name == "LSTM" else "UnidirectionalSequenceLSTM"
    options |= {} if c.name == "LSTM" else {"timeMajor": by_time}
    c.add(inputs, c.y(hidden), kind, intermediates=inner if c.is_quantized else None, **options)
