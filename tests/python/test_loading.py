"""Reading models: ONNX, graph JSON, convert, and what is wrong with them."""

import json
import os
import subprocess

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import safetensors.numpy
from conftest import BIN
from onnx import helper, numpy_helper

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
FUNCTIONS = """
g (float[N, 3] x, bool flip) => (float[N, 3] y) {
    a = local.Twice <slope = 0.5> (x)
    b = local.Twice (a)
    y = If (flip) <
        then_branch = t () => (float[N, 3] p) { p = local.Twice (b) },
        else_branch = e () => (float[N, 3] q) { q = Neg (b) }>
}
<domain: "local", opset_import: ["" : 18]>
Twice <slope: float = 0.25> (u) => (v) {
    t = LeakyRelu <alpha: float = @slope> (u)
    v = Add (t, t)
}"""


def save(opscope, text, name="m.onnx"):
    model = onnx.parser.parse_model(HEADER + text) if isinstance(text, str) else text
    (opscope.folder / name).write_bytes(model.SerializeToString())
    return model


def outputs(opscope, *arguments):
    return {each["name"]: each["data"] for each in opscope.json("run", *arguments)["outputs"]}


@pytest.mark.parametrize("flip", [True, False])
def test_functions_and_subgraphs_run_and_survive_convert(opscope, flip):
    model = save(opscope, FUNCTIONS)
    inputs = {"x": np.array([[-8, 0, 3]], "float32"), "flip": np.array(flip)}
    np.savez(opscope.folder / "in.npz", **inputs)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    opscope("convert", "m.onnx", "-o", "m.json")
    opscope("convert", "m.json", "-o", "again.json")
    for name in ("m.onnx", "m.json"):
        assert outputs(opscope, name, "-i", "in.npz")["y"] == expected.flatten().tolist()
    opscope("convert", "m.json", "-o", "back.onnx")
    (back,) = onnxruntime.InferenceSession(opscope.folder / "back.onnx").run(None, inputs)
    assert back.tolist() == expected.tolist()
    first, second = (json.loads((opscope.folder / n).read_text()) for n in ("m.json", "again.json"))
    assert first == second
    assert first["functions"][0]["attr_defaults"] == {"slope": 0.25}


def test_convert_keeps_metadata_and_puts_weights_beside_the_graph(opscope):
    big = np.arange(2000, dtype="float32")
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(big)),
        helper.make_node("Add", ["c", "w"], ["65"], name="add"),
    ]
    nodes[1].metadata_props.add(key="scope", value='a "b"\n')
    graph = helper.make_graph(
        nodes, "g", [], [onnx.ValueInfoProto(name="65")], [numpy_helper.from_array(big, "w")]
    )
    save(opscope, helper.make_model(graph))
    (opscope.folder / "out").mkdir()
    opscope("convert", "m.onnx", "-o", "out/g.json")
    written = json.loads((opscope.folder / "out/g.json").read_text())
    assert written["nodes"][1]["metadata"] == {"scope": 'a "b"\n'}
    weights = safetensors.numpy.load_file(opscope.folder / "out" / written["params"])
    np.testing.assert_array_equal(weights["w"], big)
    assert outputs(opscope, "out/g.json")["65"] == (2 * big).tolist()


def test_an_initializer_that_is_also_an_input_keeps_its_value(opscope):
    save(opscope, "g (float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Neg (w) }")
    assert opscope.json("inspect", "m.onnx")["inputs"] == []
    assert outputs(opscope, "m.onnx")["y"] == [-1, -2]
    np.save(opscope.folder / "w.npy", np.array([3, 4], "float32"))
    assert outputs(opscope, "m.onnx", "-i", "w=w.npy")["y"] == [-3, -4]


def external_model(location, offset):
    model = onnx.parser.parse_model(HEADER + "g () => (float[4] y) { y = Neg (w) }")
    for name, count, start in (("w", 4, offset), ("unused", 3 << 28, 0)):
        weight = model.graph.initializer.add(name=name, data_type=1, dims=[count], data_location=1)
        weight.external_data.add(key="location", value=location)
        weight.external_data.add(key="offset", value=str(start))
    return model


def test_external_data_past_4_gib_is_mapped_and_not_read(opscope):
    offset = 2**32 + 4096
    (opscope.folder / "model").mkdir()
    save(opscope, external_model("data.bin", offset), "model/m.onnx")
    with (opscope.folder / "model/data.bin").open("wb") as file:
        file.seek(offset)
        file.write(np.array([1, 2, 3, 4], "float32").tobytes())
    assert outputs(opscope, "model/m.onnx")["y"] == [-1, -2, -3, -4]

    command = [BIN / "opscope", "run", opscope.folder / "model/m.onnx"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        assert os.wait4(process.pid, 0)[2].ru_maxrss < 1 << 20  # KiB

    os.truncate(opscope.folder / "model/data.bin", offset + 8)
    message = opscope.error("run", "model/m.onnx")
    assert "tensor 'w'" in message
    assert "data.bin" in message


@pytest.mark.parametrize("location", ["../data.bin", "/data.bin", "a/../../data.bin"])
def test_external_data_stays_inside_the_models_folder(opscope, location):
    save(opscope, external_model(location, 0))
    assert "inside the model's folder" in opscope.error("inspect", "m.onnx")


def test_a_truncated_onnx_file_is_an_error(opscope):
    whole = save(opscope, "g (float[2] x) => (float[2] y) { y = Neg (x) }").SerializeToString()
    for length in range(0, len(whole) - 17, 3):
        (opscope.folder / "m.onnx").write_bytes(whole[:length])
        assert "m.onnx: expected" in opscope.error("inspect", "m.onnx")


def test_symbolic_dimensions_are_never_silently_one(opscope):
    graph = opscope.graph([("GlobalAveragePool", ["x"], "y")], {"x": ["N", 3, "H", "W"]})
    assert opscope.json("inspect", graph)["outputs"][0]["shape"] == ["N", 3, 1, 1]
    assert "('x'), found 'input'" in opscope.error("run", graph, "--shape", "input=1x3x8x8")
    assert "--dim N=SIZE --dim H=SIZE --dim W=SIZE" in opscope.error("run", graph)
    assert "'N': expected 4" in opscope.error("run", graph, "--dim", "N=4", "--shape", "x=2x3x8x8")
    done = opscope("run", graph, "--shape", "x=2x3x8x8", "--save-inputs", "in.npz")
    assert "generated input 'x' float32[2,3,8,8]" in done.stderr
    assert opscope("run", graph, "-i", "in.npz").stdout == done.stdout


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"W": np.ones((2, 2), "float32")}, "found 'W'"),
        ({}, "found no"),
        ({"w": np.ones(4, "float32")}, "4"),
        ({"w": np.ones((2, 2), "int32")}, "int32"),
    ],
)
@pytest.mark.parametrize("has_own", [True, False])
def test_params_that_do_not_fit(opscope, params, expected, has_own):
    own = {"w": {"dtype": "float32", "shape": [2, 2], "data": [[1, 2], [3, 4]]}} if has_own else {}
    graph = opscope.graph([("MatMul", ["x", "w"], "y")], {"x": ["batch", 2]}, constants=own)
    safetensors.numpy.save_file(params, opscope.folder / "p.safetensors")
    message = opscope.error("inspect", graph, "--params", "p.safetensors")
    assert all(part in message for part in ("'w'", "expected", expected))


NODE = {"name": "n", "op": "Softmax", "inputs": ["x"], "outputs": ["y"]}


def constant(**fields):
    return {"constants": {"c": {"dtype": "int8", "shape": [2], "data": [1, 2]} | fields}}


@pytest.mark.parametrize(
    ("node", "top", "expected"),
    [
        ({"op": "Sofmax"}, {}, "did you mean 'Softmax'"),
        ({"input": []}, {}, "nodes[0]: unknown key 'input'; did you mean 'inputs'"),
        ({"inputs": "x"}, {}, 'nodes[0].inputs: expected a list, found "x"'),
        ({"inputs": ["z"]}, {}, "node 'n' (Softmax): input 'z' is not defined"),
        ({"inputs": ["x", "x"]}, {}, "expected 1 input (input), found 2"),
        ({"inputs": ["y"]}, {}, "cycles, found one through 'n'"),
        ({"outputs": ["x"]}, {}, "'x' is defined twice"),
        ({"attrs": {"axis": 3}}, {}, "axis 3 is out of range; expected -1 to 0"),
        ({"attrs": {"axis": "1"}}, {}, "'axis': expected an integer, found the string '1'"),
        ({"attrs": {"axes": 0}}, {}, "did you mean 'axis'"),
        ({"op": "Add", "inputs": ["x", "c"]}, constant(), "'c' is int8; expected float32"),
        ({}, constant(data=[1]), "constants.c.data: expected 2 values for shape [2], found 1"),
        ({}, constant(data=[1, 300]), "int8 value as element 1, found 300"),
        ({}, constant(dtype="float"), "unknown dtype 'float'"),
        ({}, constant(shape=[2**40, 2**40]), "too large"),
        ({}, {"version": 2}, "version: expected 1"),
        ({}, {"outputs": ["z"]}, "output 'z' is not defined"),
        ({}, {"params": "absent.npz"}, "absent.npz"),
    ],
)
def test_bad_graphs_get_one_message(opscope, node, top, expected):
    message = opscope.error("inspect", opscope.graph([NODE | node], **top))
    assert "g.json: " in message
    assert expected in message


def test_all_missing_ops_are_listed_at_once(opscope):
    graph = opscope.graph([("Foo", ["x"], "a"), ("Bar", ["a"], "b"), ("Foo", ["b"], "c")])
    assert "'Bar' (node 'b'), 'Foo' (2 nodes, first 'a')" in opscope.error("run", graph)


LENIENT = """{ // Nodes in any order.
  "format": "opscope", "version": 1.0, "metadata": {"by": "é"},
  "constants": {"c": {"dtype": "Float32", "shape": [3], "data": [NaN, "-Infinity", 1,]}},
  "nodes": [{"op": "neg", "inputs": ["a"], "outputs": ["y"]}, /* first */
            {"op": "Identity", "inputs": ["c"], "outputs": ["a"]},],
  "outputs": ["y"],
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_as_people_save_it(opscope, encoding):
    (opscope.folder / "g.onnx").write_text(LENIENT, encoding=encoding, newline="\r\n")
    assert outputs(opscope, "g.onnx")["y"] == ["NaN", "Infinity", -1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a": 1,\n "a": 2}', 'line 2, column 2: the key "a" is repeated'),
        ('{"a": 1, "\\u0061": 2}', "line 1, column 10: the key"),
        ('{"a": [NaN, 1 2]}', "line 1, column 15: invalid JSON"),
        ("[" * 100_000, "levels of nesting"),
        ("", "an empty file"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html><html>", "HTML page"),
        ("\x1c\0\0\0TFL3\x14\0", "truncated or damaged"),
        ("PK\3\4" + "\0" * 26 + "model/data.pkl", "a PyTorch file"),
    ],
    ids=lambda value: value[:20],
)
def test_files_that_are_not_models(opscope, content, expected):
    (opscope.folder / "m").write_text(content)
    assert expected in opscope.error("run", "m")


def test_a_folder_is_not_a_model(opscope):
    assert "found a folder" in opscope.error("run", ".")


@pytest.mark.parametrize(
    ("wanted", "given", "fits"),
    [
        ("float32", np.array([0.1, 1e30]), True),
        ("float32", np.array([0.1, 1e300]), False),
        ("int64", np.array([1, -(2**31)], "int32"), True),
        ("int32", np.array([1, 2**31]), False),
        ("int64", np.array([1, 2**63], "uint64"), False),
    ],
)
def test_inputs_are_converted_only_where_nothing_but_rounding_is_lost(opscope, wanted, given, fits):
    graph = opscope.graph([("Identity", ["x"], "y")])
    text = (opscope.folder / graph).read_text()
    (opscope.folder / graph).write_text(text.replace("float32", wanted))
    np.save(opscope.folder / "x.npy", given)
    if not fits:
        assert "does not fit" in opscope.error("run", graph, "-i", "x.npy")
        return
    done = opscope("run", graph, "-i", "x.npy", "-o", "y.npy")
    assert f"converted input 'x' from {given.dtype} to {wanted}" in done.stderr
    assert np.load(opscope.folder / "y.npy").tolist() == given.astype(wanted).tolist()
