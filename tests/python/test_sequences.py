"""Sequences and optionals, against ONNX Runtime and ONNX's own cases."""

import importlib
import json

import numpy as np
import onnx.backend.test.case.node as node_cases
import pytest
from onnx_text import assert_same, input_options, ours, theirs, write_model

X = np.arange(12, dtype="float32").reshape(3, 4) - 5

# As PyTorch exports a list that a loop appends to. The tensors grow with each trip.
GROWING = """
g (float[3, 4] x, int64 n) => (float[R, 4] y, int64 length, seq(float[A, 4]) list) {
    empty = SequenceEmpty <dtype = 1> ()
    first = SequenceInsert (empty, x)
    go = Constant <value = bool {1}> ()
    list = Loop (n, go, first) <body = b (int64 i, bool c, seq(float[A, 4]) before)
                                      => (bool d, seq(float[A, 4]) after) {
        last = Constant <value = int64 {-1}> ()
        newest = SequenceAt (before, last)
        longer = Concat <axis = 0> (newest, x)
        scaled = Add (longer, longer)
        after = SequenceInsert (before, scaled)
        d = Identity (c)
    }>
    y = ConcatFromSequence <axis = 0> (list)
    length = SequenceLength (list)
}"""
EDITS = """
g (float[3, 4] x, int64 p) => (seq(float) out, float[] at) {
    scalar = ReduceSum <keepdims = 0> (x)
    column = ReduceMax <keepdims = 1> (x)
    three = SequenceConstruct (x, scalar, column)
    flipped = Transpose (x)
    four = SequenceInsert (three, flipped, p)
    same = Identity (four)
    at = SequenceAt (same, p)
    fewer = SequenceErase (same)
    out = SequenceErase (fewer, p)
}"""
# Two lists grow from one, and none may see what another appends.
FORKS = """
g (float[3, 4] x) => (seq(float[]) left, seq(float[]) right, seq(float[]) stem) {
    start = SequenceConstruct (x, x, x, x, x)
    stem = SequenceInsert (start, x)
    negated = Neg (x)
    total = ReduceSum <keepdims = 0> (x)
    right = SequenceInsert (stem, total)
    left = SequenceInsert (stem, negated)
}"""
BRANCHES = """
g (float[3, 4] x, bool c) => (float[A, B] y) {
    rows = SplitToSequence <keepdims = 0> (x)
    chosen = If (c) <
        then_branch = t () => (seq(float[4]) a) { a = local.Shorten (rows) },
        else_branch = e () => (seq(float[4]) b) { b = SequenceMap (rows, x, rows) <
            body = m (float[4] u, float[3, 4] w, float[4] v) => (float[4] z) {
                total = ReduceSum <keepdims = 0> (w)
                square = Mul (u, v)
                z = Add (square, total)
            }> }>
    y = ConcatFromSequence <axis = -1, new_axis = 1> (chosen)
}
<domain: "local", opset_import: ["" : 18]>
Shorten (s) => (r) { r = SequenceErase (s) }"""
MAYBE = """
g (float[3, 4] x, bool c) => (float[3, 4] y, optional(float[3, 4]) o) {
    o = If (c) <then_branch = t () => (optional(float[3, 4]) a) { a = Optional (x) },
                else_branch = e () => (optional(float[3, 4]) b) {
                    b = Optional <type = float[3, 4]> () }>
    has = OptionalHasElement (o)
    y = If (has) <then_branch = t2 () => (float[3, 4] p) { p = OptionalGetElement (o) },
                  else_branch = e2 () => (float[3, 4] q) { q = Neg (x) }>
}"""
NEVER = """
g (float[3, 4] x) => (float[3, 4] y) {
    o = Optional <type = seq(float[3, 4])> ()
    has = OptionalHasElement (o)
    y = If (has) <
        then_branch = t () => (float[3, 4] p) {
            s = OptionalGetElement (o)
            p = ConcatFromSequence <axis = 0> (s) },
        else_branch = e () => (float[3, 4] q) { q = Neg (x) }>
}"""
# As PyTorch exports a variable that is None until the first trip.
CARRIED = """
g (float[3, 4] x, int64 n) => (float[3, 4] y) {
    none = Optional <type = float[3, 4]> ()
    z = Loop (n, "", none) <body = b (int64 i, bool c, optional(float[3, 4]) before)
                                  => (bool d, optional(float[3, 4]) after) {
        d = Identity (c)
        has = OptionalHasElement (before)
        total = If (has) <
            then_branch = t () => (float[3, 4] p) {
                v = OptionalGetElement (before) p = Add (v, x) },
            else_branch = e () => (float[3, 4] q) { q = Neg (x) }>
        after = Optional (total)
    }>
    y = OptionalGetElement (z)
}"""
BIAS = """
g (float[3, 4] x, optional(float[4]) bias) => (float[3, 4] y) {
    has = OptionalHasElement (bias)
    y = If (has) <
        then_branch = t () => (float[3, 4] p) { b = OptionalGetElement (bias) p = Add (x, b) },
        else_branch = e () => (float[3, 4] q) { q = Identity (x) }>
}"""
MODELS = {
    "growing": (GROWING, {"n": np.array(3)}),
    "no trips": (GROWING, {"n": np.array(0)}),
    **{f"edits at {p}": (EDITS, {"p": np.array(p)}) for p in (0, 2, -1, -3)},
    **{f"branches {c}": (BRANCHES, {"c": np.array(c)}) for c in (True, False)},
    **{f"maybe {c}": (MAYBE, {"c": np.array(c)}) for c in (True, False)},
    "forks": (FORKS, {}),
    "carried": (CARRIED, {"n": np.array(3)}),
    "never": (NEVER, {}),
    "bias": (BIAS, {"bias": X[0]}),
    "no bias": (BIAS, {}),
}


@pytest.mark.parametrize("case", MODELS)
def test_models_agree_with_onnx_runtime_and_survive_convert(opscope, case):
    text, feed = MODELS[case]
    feed = {"x": X, **feed}
    write_model(opscope, text)
    expected = theirs(opscope, feed)
    assert_same(ours(opscope, feed), expected)
    opscope("convert", "m.onnx", "-o", "m.json")
    opscope("convert", "m.json", "-o", "back.onnx")
    assert_same(ours(opscope, feed, "back.onnx"), expected)
    assert_same(ours(opscope, feed, "m.json"), theirs(opscope, feed, "back.onnx"))


@pytest.mark.parametrize(
    ("attributes", "split"),
    [
        ("axis = 1", None),
        ("axis = -1, keepdims = 0", None),
        ("axis = 1", 3),
        ("axis = 0, keepdims = 0", [1, 1, 1]),
        ("axis = 1", [1, 0, 3]),
        ("axis = 0", 7),
    ],
)
def test_split_to_sequence(opscope, attributes, split):
    feed = {"x": X} if split is None else {"x": X, "n": np.array(split, "int32")}
    given = "" if split is None else f", int32{'[K]' if isinstance(split, list) else ''} n"
    body = f"s = SplitToSequence <{attributes}> ({', '.join(feed)})"
    write_model(opscope, f"g (float[3, 4] x{given}) => (seq(float[]) s) {{ {body} }}")
    assert_same(ours(opscope, feed), theirs(opscope, feed))


def test_the_node_cases_of_onnx(opscope):
    """Importing a module makes its cases, and all the modules together would take long."""
    modules = "sequenceinsert sequence_map splittosequence optionalgetelement optionalhaselement"
    before = len(node_cases._NodeTestCases)
    for module in [*modules.split(), "identity", "loop", "if_"]:
        importlib.import_module(f"{node_cases.__name__}.{module}")
    cases = node_cases._NodeTestCases[before:]
    assert len(cases) >= 35
    for case in cases:
        write_model(opscope, case.model)
        inputs, outputs = case.data_sets[0]
        graph = case.model.graph
        feed = {each.name: value for each, value in zip(graph.input, inputs, strict=True)}
        expected = {each.name: value for each, value in zip(graph.output, outputs, strict=True)}
        assert_same(ours(opscope, feed), expected)


@pytest.mark.parametrize("case", ["growing", "branches False", "maybe False", "no bias"])
def test_every_verb_observes_them(opscope, case):
    text, feed = MODELS[case]
    write_model(opscope, text)
    given = ["m.onnx", *input_options(opscope, {"x": X, **feed})]
    opscope("check", *given)
    opscope("dump", *given, "-o", "dump")
    opscope("diff", *given, "--against", "dump")
    opscope("diff", *given, "--against", "dump", "--emulate", "fp16")
    assert opscope.json("profile", *given, "--runs", "6")["steps"]


def test_a_dump_holds_a_sequences_elements_and_shapes(opscope):
    write_model(opscope, EDITS)
    opscope("dump", "m.onnx", *input_options(opscope, {"x": X, "p": np.array(0)}), "-o", "d.npz")
    dump = np.load(opscope.folder / "d.npz")
    assert dump["three"].tolist() == [*X.flatten(), X.sum(), X.max()]
    assert dump["three#shapes"].tolist() == [[3, 4], [-1, -1], [1, 1]]


def test_check_follows_a_nan_through_a_sequence(opscope):
    text = """g (float[3, 4] x) => (float[3, 4] y) {
        root = Sqrt (x)  s = SplitToSequence (root)  y = ConcatFromSequence <axis = 0> (s) }"""
    write_model(opscope, text)
    done = opscope("check", "m.onnx", *input_options(opscope, {"x": X}), "--format", "json", code=1)
    origins = {row["name"]: row["origin"] for row in json.loads(done.stdout)["tensors"]}
    assert [origins[name] for name in ("root", "s", "y")] == ["created", "inherited", "inherited"]


@pytest.mark.parametrize("name", ["part.onnx", "part.json"])
def test_a_node_between_sequences_can_be_extracted(opscope, name):
    write_model(opscope, GROWING)
    feed = {"x": X, "n": np.array(2)}
    opscope("extract", "m.onnx", *input_options(opscope, feed), "--node", "Loop#3", "-o", name)
    opscope("run", name, "-i", "part.inputs.npz", "-o", "out.npz")
    assert_same(dict(np.load(opscope.folder / "out.npz")), {"list": theirs(opscope, feed)["list"]})
    opscope("diff", name, "-i", "part.inputs.npz", "--against", "part.outputs.npz")


def test_a_sequence_as_an_input(opscope):
    write_model(
        opscope, "g (seq(float[N]) s) => (float[M] y) { y = ConcatFromSequence <axis = 0> (s) }"
    )
    assert "s  sequence(float32[N])" in opscope("inspect", "m.onnx").stdout
    assert "'s' is a sequence, so it cannot be generated" in opscope.error("run", "m.onnx")
    members = [np.full(i, i, "float32") for i in range(12)]
    assert ours(opscope, {"s": members})["y"].tolist() == np.concatenate(members).tolist()
    np.savez(opscope.folder / "two.npz", **{"s.0": X[0], "s.1": X[1]})
    done = opscope("run", "m.onnx", "-i", "two.npz", "--save-inputs", "saved.npz")
    assert opscope("run", "m.onnx", "-i", "saved.npz").stdout == done.stdout
    np.save(opscope.folder / "row.npy", X[0])
    assert "'s.0' before 's.1'" in opscope.error("run", "m.onnx", "-i", "s.1=row.npy")
    for shapes in ([[5]], [[3]], [[2**62, 4]], np.zeros((2**40, 0), "int64")):
        np.savez(opscope.folder / "bad.npz", **{"s": X[0], "s#shapes": shapes})
        assert "do not fit together" in opscope.error("run", "m.onnx", "-i", "bad.npz")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Neg (s)", "input 's' is a sequence; expected a tensor"),
        ("y = SequenceLength (x)", "input 'x' is a tensor; expected a sequence"),
        ("o = Optional (x) y = Neg (o)", "input 'o' is an optional; expected a tensor"),
        ("y = SequenceAt (s, p)", "position 3 is out of range for a sequence of 3 tensors"),
        ("y = SequenceInsert (s, p)", "the tensor is int64; expected float32"),
        ("e = SequenceEmpty () y = SequenceErase (e)", "found an empty one"),
        ("e = SequenceEmpty () y = ConcatFromSequence <axis = 0> (e)", "an empty sequence"),
        ("t = SequenceInsert (s, x) y = ConcatFromSequence <axis = 1> (t)", "tensor 3 of the"),
        ("o = Optional <type = float> () y = OptionalGetElement (o)", "found an empty one"),
        ("n = Neg (p) y = SplitToSequence (x, n)", "a split of 1 or more, found -3"),
    ],
)
def test_misuse_gets_one_message(opscope, body, expected):
    start = "s = SplitToSequence (x) p = Constant <value = int64 {3}> ()"
    write_model(opscope, f"g (float[3, 4] x) => (y) {{ {start} {body} }}")
    assert expected in opscope.error("run", "m.onnx")
