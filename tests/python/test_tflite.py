"""Models in .tflite files, judged by LiteRT's reference kernels."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from tflite_cases import MAKERS, Case
from tflite_models import Net, assert_matches_litert, filled, litert, random_values
from vector_tools import Case as Vectors

SEEDS = int(os.environ.get("OPSCOPE_TFLITE_SEEDS", "4"))
FOLDER = Path(os.environ.get("OPSCOPE_TFLITE_MODELS", ROOT.parent / "shared/tflite"))
SHARED = sorted(FOLDER.glob("*.tflite"))
WAYS = [{"threads": 1}, {"threads": 3}, {"max_isa": "avx2"}, {"kernels": "reference"}]


def saved(net, folder, *others, name="m.tflite"):
    (folder / name).write_bytes(net.content(*others))
    return folder / name


def classifier(kind="int8"):
    """Convolution, pool, reshape, product and softmax, with the same real weights in any type."""
    net, rng, is_real = Net(), np.random.default_rng(0), kind == "float32"

    def result(name, scale, zero):
        return net.tensor(kind, [1], None if is_real else (scale, zero), name=name)

    def weights(*shape):
        levels = rng.integers(-127, 128, shape, np.int8)
        real = (levels / 512).astype("f4")
        return net.constant(real) if is_real else net.constant(levels, (1 / 512, 0))

    x = net.input("float32", [1, 8, 8, 3], name="image", shapeSignature=[-1, 8, 8, 3])
    if not is_real:
        x = net.op("QUANTIZE", [x], result("levels", 0.03, 0))
    bias = net.constant(
        np.zeros(6, "f4" if is_real else "i4"), None if is_real else (0.03 / 512, 0)
    )
    options = {"strideH": 1, "strideW": 1, "fusedActivationFunction": 1}
    x = net.op(
        "CONV_2D", [x, weights(6, 3, 3, 3), bias], result("conv", 0.012, -128), "Conv2D", **options
    )
    options = {"strideH": 2, "strideW": 2, "filterHeight": 2, "filterWidth": 2}
    x = net.op("MAX_POOL_2D", [x], result("pool", 0.012, -128), "Pool2D", **options)
    x = net.op("RESHAPE", [x, net.constant([-1, 96])], result("flat", 0.012, -128))
    x = net.op(
        "FULLY_CONNECTED", [x, weights(40, 96), -1], result("dense", 0.04, 0), "FullyConnected"
    )
    net.op("SOFTMAX", [x], result("shares", 1 / 256, -128), "Softmax", beta=1.0)
    return net


@pytest.mark.parametrize(
    ("op", "kind"), [(op, kind) for op, (kinds, _) in MAKERS.items() for kind in kinds]
)
def test_an_op(op, kind, package, tmp_path):
    is_rich = any(word in op for word in ("CONV", "LSTM", "CONNECTED"))
    for seed in range(SEEDS * (4 if is_rich else 1)):
        case = Case(op, kind, seed)
        path = saved(case, tmp_path, name=f"{seed}.tflite")
        assert_matches_litert(package, path, 3, case.values, **WAYS[seed % len(WAYS)])


@pytest.mark.parametrize("path", SHARED, ids=lambda path: path.stem)
def test_a_public_model(path, package):
    assert_matches_litert(package, path, 1 if "deeplab" in path.name else 3)


def test_the_manual_lists_the_ops_that_are_tested():
    text = (ROOT / "docs/tflite.md").read_text()
    assert [op for op in MAKERS if f"`{op}`" not in text] == []


def test_sparse_weights(package, tmp_path):
    def listed(kind, values):
        return filled(kind, values=np.array(values, kind.removesuffix("Vector").lower()))

    columns = filled(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=1,
        arraySegments=listed("Int32Vector", [0, 2, 2, 3]),
        arrayIndicesType=3,
        arrayIndices=listed("Uint8Vector", [0, 3, 1]),
    )
    dense = [filled("DimensionMetadata", denseSize=size) for size in (3, 2)]
    levels = [dense[0], columns, dense[1]]
    sparsity = filled(
        "SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels
    )
    net = Net()
    stored = net.tensor("float32", [3, 8], data=np.arange(1, 7, dtype="f4"), sparsity=sparsity)
    weights = net.op("DENSIFY", [stored], net.tensor("float32", [3, 8]))
    net.op("MUL", [net.input("float32", [3, 8]), weights], net.tensor("float32", [1]), "Mul")
    assert_matches_litert(package, saved(net, tmp_path))


def inner_net(outer):
    """A further subgraph, which shares the model's buffers and op codes."""
    net = Net()
    net.buffers, net.codes = outer.buffers, outer.codes
    return net


def test_a_loop_a_branch_and_a_composite(package, tmp_path):
    net = Net()
    kinds = [("int32", []), ("float32", [2, 4]), ("float32", [4, 4])]
    test, body, twice, square = (inner_net(net) for _ in range(4))
    count, _, _ = (test.input(*kind) for kind in kinds)
    test.op("LESS", [count, test.constant(3)], test.tensor("bool", []))
    count, x, w = (body.input(*kind) for kind in kinds)
    count = body.op("ADD", [count, body.constant(1)], body.tensor(*kinds[0]), "Add")
    x = body.op("FULLY_CONNECTED", [x, w, -1], body.tensor(*kinds[1]), "FullyConnected")
    body.outputs = [count, x, w]
    for branch, op in [(twice, "ADD"), (square, "MUL")]:
        branch.op(op, [branch.input(*kinds[1])] * 2, branch.tensor(*kinds[1]), op.title())
    weights = net.constant(random_values(np.random.default_rng(0), "f4", [4, 4]))
    inputs, outputs = (
        [net.input(*kinds[0]), net.input(*kinds[1]), weights],
        [net.tensor(*k) for k in kinds],
    )
    net.op("WHILE", inputs, outputs, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    chosen = [net.input("bool", [1]), outputs[1]]
    y = net.op("IF", chosen, net.tensor(*kinds[1]), "If", thenSubgraphIndex=3, elseSubgraphIndex=4)
    net.op("STABLEHLO_COMPOSITE", [y], net.tensor(*kinds[1]))
    net.operators[-1].builtinOptions2Type = 21
    net.operators[-1].builtinOptions2 = filled(
        "StableHLOCompositeOptions", name="c", decompositionSubgraphIndex=5, compositeAttributes=[0]
    )
    graphs = [each.graph() for each in (test, body, twice, square, twice)]
    assert_matches_litert(package, saved(net, tmp_path, *graphs), 6)


def counter():
    """A resource variable that starts at 5, and has each call's input added to it."""
    net = Net()
    start = inner_net(net)
    handles = [
        each.op(
            "VAR_HANDLE",
            [],
            each.tensor("resource", []),
            "VarHandle",
            container="",
            sharedName="sum",
        )
        for each in (start, net)
    ]
    start.op("ASSIGN_VARIABLE", [handles[0], start.constant(np.full(2, 5, "f4"))], [])
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    old = net.op("READ_VARIABLE", [handles[1]], net.tensor("float32", [2]))
    new = net.op(
        "ADD",
        [old, net.input("float32", [2], name="x")],
        net.tensor("float32", [2], name="y"),
        "Add",
    )
    net.op("ASSIGN_VARIABLE", [handles[1], new], [])
    net.outputs = [new]
    return net, start.graph()


def test_variables_carry_over_and_are_shown_apart(opscope, package):
    net, start = counter()
    path = saved(net, opscope.folder, start)
    assert_matches_litert(package, path, 3)
    np.save(opscope.folder / "x.npy", np.float32([1, 2]))
    done = opscope("run", path, "-i", "x=x.npy", "--calls", 3, "--format", "json")
    assert done.stderr == ""
    assert [(y["name"], y["data"]) for y in json.loads(done.stdout)["outputs"]] == [("y", [8, 11])]
    outline = opscope.json("inspect", path)
    names = {key: [each["name"] for each in outline[key]] for key in ("inputs", "outputs", "state")}
    assert names == {"inputs": ["x"], "outputs": ["y"], "state": ["sum/variable"]}
    assert "--state" in opscope("convert", path, "-o", "m.json").stderr


def test_a_layer_is_one_step_under_its_own_name(opscope):
    path = saved(classifier(), opscope.folder)
    steps = opscope.json("profile", path, "--runs", 1, "--dim", "batch=2")["steps"]
    found = {step["name"]: step for step in steps}
    assert (found["conv"]["op"], found["conv"]["outputs"][0]["shape"]) == ("CONV_2D", [2, 8, 8, 6])
    assert found["conv"]["kernel"].startswith("highway.int8_")
    assert found["dense"]["kernel"].startswith("highway.int8_gemm")
    assert "flat" not in found
    checked = [each["name"] for each in opscope.json("check", path)["tensors"]]
    assert checked == ["levels", "conv", "pool", "flat", "dense", "shares"]


def test_graph_json_holds_it_and_onnx_does_not(opscope):
    path = saved(classifier(), opscope.folder)
    opscope("convert", path, "-o", "m.json")
    assert opscope.json("run", "m.json", "--dim", "batch=1") == opscope.json("run", path)
    assert "expected a name ending in .json" in opscope.error("convert", path, "-o", "m.onnx")


def test_every_missing_op_is_named_at_once(opscope):
    net = Net()
    x = net.input("float32", [4])
    for op, custom in [("CUSTOM", "FlexErf"), ("RELU", None), ("CUSTOM", "ADD"), ("UNIQUE", None)]:
        x = net.op(op, [x], net.tensor("float32", [4]), custom=custom)
    message = opscope("run", saved(net, opscope.folder), code=2).stderr
    assert all(name in message for name in ("custom.FlexErf", "custom.ADD", "UNIQUE"))
    assert "RELU" not in message


def test_a_damaged_file_is_refused_or_read(package, tmp_path):
    whole, path, rng = classifier().content(), tmp_path / "m.tflite", np.random.default_rng(0)
    for size in range(8, len(whole) - 16, 97):
        path.write_bytes(whole[:size])
        with pytest.raises(package.InvalidInputError, match="truncated or damaged"):
            package.Model.load(path)
    outcomes = set()
    for _ in range(300):
        changed = bytearray(whole)
        changed[rng.integers(8, len(whole))] ^= 1 << rng.integers(8)
        path.write_bytes(changed)
        try:
            outcomes.add(type(package.Model.load(path)))
        except (package.InvalidInputError, package.UnsupportedError) as error:
            outcomes.add(type(error))
    assert outcomes >= {package.Model, package.InvalidInputError}


def test_litert_as_the_runtime(opscope):
    path = saved(classifier(), opscope.folder)
    reference = ["--runtime", "litert", "--runtime-option", "kernels=reference"]
    assert opscope.json("run", path, *reference) == opscope.json("run", path)
    assert opscope.json("diff", path, "--runtime", "litert")["first_divergence"] is None
    assert len(opscope.json("diff", path, "--against", "litert")["tensors"]) == 6
    assert opscope.json("bench", path, "--runtime", "litert", "--runs", 3)["median_us"] > 0


def test_a_quantized_file_beside_its_original(opscope):
    original = saved(classifier("float32"), opscope.folder, name="real.tflite")
    net = classifier()
    report = opscope.json("diff", saved(net, opscope.folder), "--against", original)
    assert (len(report["tensors"]), report["first_divergence"]) == (5, None)
    net.tensors[net.operators[4].inputs[1]].quantization.scale *= 3
    done = opscope(
        "diff", saved(net, opscope.folder), "--against", original, "--format", "json", code=1
    )
    assert json.loads(done.stdout)["first_divergence"]["node"] == "dense"


@pytest.fixture
def layers(opscope):
    """Each layer's case, and its output in LiteRT."""
    path = saved(classifier(), opscope.folder)
    listed = opscope.json("vectors", path, "--all", "-o", "v", "--save-inputs", "x.npz")["cases"]
    session = litert(path.read_bytes())
    session.set_tensor(0, np.load(opscope.folder / "x.npz")["image"])
    session.invoke()
    indices = {each["name"]: each["index"] for each in session.get_tensor_details()}
    return {each["name"]: session.get_tensor(indices[each["node"]]) for each in listed}


def test_vectors_of_every_layer_keep_the_files_integers(opscope, layers):
    ops = ["quantize", "conv_2d", "max_pool_2d", "reshape", "fully_connected", "softmax"]
    assert list(layers) == [f"layer{index}_{op}" for index, op in enumerate(ops)]
    for name, expected in layers.items():
        case = Vectors(opscope.folder / "v" / name)
        np.testing.assert_array_equal(case.arrays["output_ref"], expected.ravel())
        np.testing.assert_array_equal(case.tflite_output().ravel(), expected.ravel())
    conv = Vectors(opscope.folder / "v/layer1_conv_2d")
    stored = np.random.default_rng(0).integers(-127, 128, 162, np.int8)
    np.testing.assert_array_equal(conv.arrays["weights"], stored)
    assert (conv.macros["OUTPUT_OFFSET"], conv.macros["PAD_X"]) == (-128, 1)


@pytest.mark.parametrize("form", ["log", "hex", "bin", "txt"])
def test_a_boards_dump(opscope, layers, form):
    def diff(code):
        board = opscope.folder / ("board" if form in ("bin", "txt") else "board.log")
        text = "boot: 2 cores\r\n"
        for name, values in layers.items():
            words = [hex(x & 255) if form == "hex" else str(x) for x in values.ravel().tolist()]
            lines = ",\r\n".join(", ".join(words[i : i + 16]) for i in range(0, len(words), 16))
            text += f"[00:00:01] {name} took 12 us\r\n[00:00:01] {name}: {lines}\r\n"
            if board.suffix == "":
                board.mkdir(exist_ok=True)
                content = values.tobytes() if form == "bin" else lines.encode()
                (board / f"{name}.{form}").write_bytes(content)
        if board.suffix:
            board.write_bytes(text.encode())
        return opscope(
            "diff", "m.tflite", "-i", "x.npz", "--against", board, "--format", "json", code=code
        )

    assert len(json.loads(diff(0).stdout)["tensors"]) == 6
    layers["layer2_max_pool_2d"].ravel()[7] ^= 1
    assert json.loads(diff(1).stdout)["first_divergence"]["node"] == "pool"
    layers["layer3_reshape"] = layers["layer3_reshape"][:, 1:]
    assert "expected 96 " in diff(2).stderr
