"""What `inspect` says of models that cannot run, and of weights wherever they are stored."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_text import ours, write_model

FOREIGN = """
g (float[N, 2] x, string[N] words, bool c) => (seq(map(int64, float)) z, float[N, 2] y, label) {
    [relu] r = Relu (x)
    [zip] z = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (r)
    [copy] label = Identity (words)
    [text] t = Constant <value = string {"a"}> ()
    [texts] u = Constant <value_strings = ["a"]> ()
    [small] q = Cast <to = 23> (x)
    [newer] s = Softmax <temperature = 2.0> (x)
    [branch] y = If (c) <then_branch = a () => (p) { [call] p = local.Outer (x) },
                         else_branch = b () => (n) { [warp] n = com.example.Warp (x) }>
}
<domain: "local", opset_import: ["" : 18, "com.example" : 1]>
Outer (u) => (v) { [warp] v = com.example.Warp (u) }"""


def test_every_unsupported_node_is_marked(opscope):
    write_model(opscope, FOREIGN)
    found = opscope.json("inspect", "m.onnx")
    reasons = {each["node"]: each["reason"] for each in found["unsupported"]}
    expected = {
        "zip": "no such op",
        "copy": "string",
        "text": "string",
        "texts": "'value_strings'",
        "small": "23",
        "newer": "'temperature'",
        "branch/then_branch/call/warp": "no such op",
        "branch/else_branch/warp": "no such op",
    }
    assert list(reasons) == list(expected)
    assert all(expected[node] in reasons[node] for node in expected)
    assert [node["name"] for node in found["nodes"] if node["supported"]] == ["relu"]
    assert found["weights"] == []
    assert found["inputs"][1] == {"name": "words", "dtype": "string", "shape": ["N"]}
    types = [each["dtype"] for each in found["outputs"]]
    assert types == ["sequence(map(int64,float32))", "float32", "?"]

    text = opscope("inspect", "m.onnx").stdout
    assert "Input   words  string[N]" in text
    assert "com.example.Warp (2 nodes, first" in text
    rows = opscope("inspect", "m.onnx", "--format", "csv").stdout.splitlines()
    assert [row.endswith("unsupported") for row in rows[1:]] == [False] + 7 * [True]
    for verb in (["run"], ["check"], ["inspect", "--plan"], ["convert", "-o", "m.json"]):
        assert found["refusal"] in opscope.error(*verb, "m.onnx")
    assert "'ai.onnx.ml.ZipMap' (node 'zip'), 'com.example.Warp' (2 nodes" in found["refusal"]


def test_graph_json_with_an_op_of_its_own(opscope):
    graph = opscope.graph([("Relu", ["x"], "a"), ("Frobnicate", ["a"], "y")])
    assert [node["supported"] for node in opscope.json("inspect", graph)["nodes"]] == [True, False]
    found = opscope.json("inspect", opscope.graph([("Relu", ["x"], "y")]))
    assert (found["unsupported"], found["refusal"]) == ([], None)


@pytest.mark.parametrize("used", [True, False])
def test_a_weight_of_a_foreign_type_matters_only_if_it_is_read(opscope, used):
    model = write_model(
        opscope, f"g (float[2] x) => (y) {{ y = Identity ({'w' if used else 'x'}) }}"
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT2, [4], [1, 0, -1, -2]))
    write_model(opscope, model)
    found = opscope.json("inspect", "m.onnx")
    assert found["weights"] == [{"name": "w", "dtype": "int2", "shape": [4]}]
    assert found["nodes"][0]["supported"] != used
    done = opscope("run", "m.onnx", code=2 if used else 0)
    assert ("tensor 'w' has the type int2" in done.stderr) == used


def test_weights_count_wherever_they_are_stored(opscope):
    text = """g (float[2] x, bool c) => (y) <float[2] w = {1, 2}> {
        [held] k = Constant <value = double[3] {1, 2, 3}> ()
        a = local.Shift (x)
        b = local.Shift (a)
        [branch] y = If (c) <
            then_branch = t () => (p) <float[1] inner = {5}> { p = Add (b, inner) },
            else_branch = e () => (q) {
                n = Constant <value_floats = [1.0, 2.0]> ()  q = Add (w, n) }>
    }
    <domain: "local", opset_import: ["" : 18]>
    Shift (u) => (v) { shared = Constant <value = float[2] {1, 2}> ()  v = Add (u, shared) }"""
    write_model(opscope, text)
    assert "Weights 5 tensors, 10 values, 52 B" in opscope("inspect", "m.onnx").stdout
    weights = opscope.json("inspect", "m.onnx")["weights"]
    assert weights[1] == {"name": "k", "dtype": "float64", "shape": [3], "node": "held"}
    assert opscope.json("profile", "m.onnx", "--runs", "6")["memory"]["weight_bytes"] == 52


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6]])
def test_sparse_tensors_are_made_dense(opscope, indices):
    values = numpy_helper.from_array(np.array([7, 9], "float32"), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model = write_model(opscope, "g () => (y) { y = Add (w, k) }")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    write_model(opscope, model)
    if indices == [1, 6]:
        assert "index 6 is out of range" in opscope.error("run", "m.onnx")
    else:
        assert ours(opscope, {})["y"].tolist() == [[0, 14, 0], [0, 0, 18]]


def test_an_unknown_attribute_value_is_marked(opscope):
    nodes = 'p = Constant<value_ints=[1, 1]>() [pad] y = Pad<mode="odd">(x, p)'
    write_model(opscope, f"g (float[2] x) => (float[4] y) {{ {nodes} }}")
    [found] = opscope.json("inspect", "m.onnx")["unsupported"]
    assert found["node"] == "pad"
    assert "found 'odd'" in found["reason"]
    assert "found 'odd'" in opscope.error("run", "m.onnx")


def test_a_plan_is_the_same_without_the_inputs_values(opscope):
    write_model(
        opscope, "g (uint8[8,16] a, int8[16,4] b) => (int32[8,4] y) { y = MatMulInteger(a, b) }"
    )
    plan = opscope.json("inspect", "m.onnx", "--plan")
    assert plan == opscope.json("inspect", "m.onnx", "--plan", "--save-inputs", "in.npz")
    assert np.load(opscope.folder / "in.npz")["a"].any()


@pytest.mark.parametrize("heads", [(2, 2**63 - 1), (2**63 - 1, 1)])
def test_a_number_of_heads_that_no_tensor_can_have_is_refused(opscope, heads):
    attributes = f'q_num_heads = {heads[0]}, kv_num_heads = {heads[1]}, update_rule = "linear"'
    text = f"g (float[1,3,8] x) => (y) {{ y = LinearAttention <{attributes}> (x, x, x) }}"
    write_model(opscope, text, opset=27)
    assert "is too large" in opscope.error("run", "m.onnx")
