"""Makes .tflite models with LiteRT's own schema classes, and compares opscope with its kernels."""

from collections import Counter

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema


def filled(kind, **fields):
    value = getattr(schema, kind + "T")()
    for name, field in fields.items():
        assert hasattr(value, name), name
        setattr(value, name, field)
    return value


class Net:
    """Tensors are their indices. `levels` is (scales, zero point), or None for no quantization."""

    def __init__(self):
        self.tensors, self.buffers, self.operators, self.codes = [], [filled("Buffer")], [], []
        self.inputs, self.outputs = [], []

    def tensor(self, kind, shape, levels=None, data=None, axis=0, **more):
        if data is not None:
            self.buffers.append(filled("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        if levels is not None:
            scales = np.atleast_1d(levels[0]).astype(np.float32)
            more["quantization"] = filled(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[int(levels[1])] * len(scales),
                quantizedDimension=axis,
            )
        more.setdefault("name", f"t{len(self.tensors)}")
        kind = getattr(schema.TensorType, str(kind).upper())
        buffer = 0 if data is None else len(self.buffers) - 1
        self.tensors.append(filled("Tensor", shape=list(shape), type=kind, buffer=buffer, **more))
        return len(self.tensors) - 1

    def input(self, kind, shape, levels=None, **more):
        self.inputs.append(self.tensor(kind, shape, levels, **more))
        return self.inputs[-1]

    def constant(self, values, levels=None, axis=0):
        values = values if hasattr(values, "dtype") else np.array(values, np.int32)
        return self.tensor(values.dtype, values.shape, levels, values, axis)

    def op(self, name, inputs, outputs, kind=None, intermediates=None, custom=None, **options):
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(
            filled(
                "OperatorCode",
                builtinCode=code,
                deprecatedBuiltinCode=min(code, 127),
                customCode=custom,
                version=2 if name == "BROADCAST_TO" else 1,
            )
        )
        self.outputs = outputs if isinstance(outputs, list) else [outputs]
        operator = filled(
            "Operator",
            opcodeIndex=len(self.codes) - 1,
            inputs=inputs,
            outputs=self.outputs,
            intermediates=intermediates,
        )
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind + "Options")
            operator.builtinOptions = filled(kind + "Options", **options)
        self.operators.append(operator)
        return outputs

    def graph(self):
        return filled(
            "SubGraph",
            tensors=self.tensors,
            inputs=self.inputs,
            outputs=self.outputs,
            operators=self.operators,
        )

    def content(self, *others):
        model = filled(
            "Model",
            version=3,
            operatorCodes=self.codes,
            subgraphs=[self.graph(), *others],
            buffers=self.buffers,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def litert(content):
    """Its reference kernels, with every tensor kept."""
    session = interpreter.Interpreter(
        model_content=content,
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    session.allocate_tensors()
    return session


def random_values(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.itemsize > 2:
        return rng.integers(0, 3, shape, dtype)  # Indices, and exponents.
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_matches_litert(package, path, calls=1, values=random_values, **options):
    """Each op's outputs, in each call: integers bit for bit, and floats to 1e-4 of the largest."""
    theirs = litert(path.read_bytes())
    ours = package.DebugExecutor(package.Model.load(path), **options)
    graph = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    names = [(graph.Tensors(i).Name() or b"").decode() for i in range(graph.TensorsLength())]
    counts = Counter(names)

    def name_of(index):
        name = names[index]
        return name if name and counts[name] == 1 else f"{name or 'tensor'}#{index}"

    rng = np.random.default_rng(0)
    for call in range(calls):
        for each in theirs.get_input_details():
            x = values(rng, each["dtype"], each["shape"])
            theirs.set_tensor(each["index"], x)
            ours.set_input(name_of(each["index"]), x)
        theirs.invoke()
        ours.run()
        for op in theirs._get_ops_details():
            for index in [] if op["op_name"] == "VAR_HANDLE" else set(op["outputs"]) - {-1}:
                found, wanted = (
                    np.asarray(ours.get_tensor(name_of(index))),
                    theirs.get_tensor(index),
                )
                where = f"{op['op_name']} '{name_of(index)}' in call {call}"
                found = found.view(np.complex64) if wanted.dtype.kind == "c" else found
                assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), where
                if wanted.dtype.kind in "fc":
                    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                    np.testing.assert_allclose(found, wanted, 0, 1e-4 * largest, err_msg=where)
                else:
                    np.testing.assert_array_equal(found, wanted, where)
