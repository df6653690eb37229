"""Our attribute defaults, held against the schemas of onnx and ONNX Runtime.

They are read from the table in docs/operators.md, which a C++ test keeps equal to the registry.
"""

import numpy as np
import onnx
import onnx.defs
import onnx.helper
from conftest import ROOT
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

# Why our definition states no default, although the schema has one.
WITHOUT_DEFAULT = {
    "Clip.min": "the dtype's range",
    "Clip.max": "the dtype's range",
    "Dropout.ratio": "not read: only its input can make Dropout train",
    "RNN.activations": "as many as there are directions",
    "com.microsoft.nchwc.ReorderOutput.channels": "required: 0 channels are an error",
}


def our_defaults():
    """The text of each attribute's default, or None, by op and attribute."""
    table = (ROOT / "docs/operators.md").read_text().split("| Op | CPU |")[1]
    defaults = {}
    for row in table.splitlines()[2:]:
        _, op, _, _, attributes, _ = row.split("|")
        for word in attributes.split():
            name, _, text = word.partition("=")
            defaults[f"{op.strip()}.{name.rstrip('?')}"] = text or None
    return defaults


def newest_defaults(schemas):
    """Each attribute's default, or None, in the newest schema that has the attribute."""
    defaults = {}
    for schema in sorted(schemas, key=lambda each: each.since_version):
        for name, attribute in schema.attributes.items():
            proto = onnx.AttributeProto.FromString(attribute._default_value)
            key = f"{schema.domain}.{schema.name}.{name}".lstrip(".")
            defaults[key] = onnx.helper.get_attribute_value(proto) if proto.name else None
    return defaults


def is_same(text, value):
    if isinstance(value, bytes):
        return text == value.decode()
    if isinstance(value, float):
        return np.float32(text) == np.float32(value)
    if isinstance(value, list):
        return text == ",".join(map(str, value))
    return text in (str(value), dtype_name(value))


def dtype_name(number):
    known = number in onnx.helper.get_all_tensor_dtypes()
    return onnx.helper.tensor_dtype_to_np_dtype(number).name if known else None


def compare(theirs):
    """The attributes that both sides know and that they give a default, and those that differ."""
    ours = our_defaults()
    shared = [key for key in ours if theirs.get(key) is not None and key not in WITHOUT_DEFAULT]
    return shared, {
        key: (ours[key], theirs[key])
        for key in shared
        if ours[key] is None or not is_same(ours[key], theirs[key])
    }


def test_defaults_are_those_of_onnx():
    shared, differing = compare(newest_defaults(onnx.defs.get_all_schemas_with_history()))
    assert differing == {}
    assert len(shared) > 200


def test_defaults_are_those_of_onnx_runtimes_own_ops():
    theirs = newest_defaults(get_all_operator_schema())
    standard = newest_defaults(onnx.defs.get_all_schemas_with_history())
    shared, differing = compare({key: theirs[key] for key in theirs.keys() - standard.keys()})
    assert differing == {}
    assert len(shared) > 70
