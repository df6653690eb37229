"""Models in ONNX's text form, run by the command and by ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime


def write_model(opscope, text, opset=18, name="m.onnx"):
    opsets = f'"" : {opset}, "local" : 1, "ai.onnx.ml" : 3'
    header = f"<ir_version: 10, opset_import: [{opsets}]>"
    model = onnx.parser.parse_model(header + text) if isinstance(text, str) else text
    (opscope.folder / name).write_bytes(model.SerializeToString())
    return model


def flattened(values):
    """As the command names them: a list's tensors are NAME.0, NAME.1 and so on."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, list):
            flat |= {f"{name}.{i}": each for i, each in enumerate(value)}
        elif value is not None:
            flat[name] = value
    return flat


def input_options(opscope, feed):
    tensors = {name: each for name, each in feed.items() if not isinstance(each, list | None)}
    options = []
    for name, value in feed.items():
        if isinstance(value, list):
            np.savez(opscope.folder / f"{name}.npz", *value)
            options += ["-i", f"{name}={name}.npz"]
    np.savez(opscope.folder / "in.npz", **tensors)
    return [*options, "-i", "in.npz"] if tensors else options


def ours(opscope, feed, name="m.onnx"):
    opscope("run", name, *input_options(opscope, feed), "-o", "out.npz")
    return dict(np.load(opscope.folder / "out.npz"))


def theirs(opscope, feed, name="m.onnx"):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(opscope.folder / name, options)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_same(found, expected):
    """An empty list and None come from the command as empty tensors."""
    nothing = {n: (0,) for n, v in expected.items() if isinstance(v, list) and not v}
    nothing |= {n: (0,) * 8 for n, v in expected.items() if v is None}
    expected = flattened(expected)
    assert set(found) == set(expected) | set(nothing)
    assert {name: found[name].shape for name in nothing} == nothing
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-6, strict=True, err_msg=name)
