"""What is too large is refused, and the command ends cleanly when it is stopped."""

import resource
import signal
import subprocess
import zipfile

import numpy as np
import onnx.parser
import pytest
from conftest import BIN
from servers import wait_until
from test_loading import HEADER, outputs

SANITIZED = BIN.parent.name == "sanitize"


def cap():
    """A sanitizer's own address space is far beyond this."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


def loop(body_nodes, condition, trips):
    body = {"inputs": ["i", "go", "v"], "nodes": body_nodes, "outputs": [condition, "v"]}
    node = {"name": "loop", "op": "Loop", "inputs": ["n", "", "x"], "outputs": ["y"]}
    constants = {"n": {"dtype": "int64", "shape": [], "data": [trips]}}
    return [node | {"attrs": {"body": {"graph": body}}}], constants


def nested(depth):
    inner = {"nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["y0"]}], "outputs": ["y0"]}
    for level in range(1, depth + 1):
        other = {"nodes": [], "outputs": ["x"]}
        branches = {"then_branch": {"graph": inner}, "else_branch": {"graph": other}}
        node = {"op": "If", "inputs": ["c"], "outputs": [f"y{level}"], "attrs": branches}
        inner = {"nodes": [node], "outputs": node["outputs"]}
    return inner["nodes"], {"c": {"dtype": "bool", "shape": [], "data": [True]}}


def doubling(levels):
    """Each function calls the one before it twice."""
    functions = [{"name": "F0", "nodes": [{"op": "Neg", "inputs": ["u"], "outputs": ["v"]}]}]
    for i in range(levels):
        calls = [{"op": f"F{i}", "inputs": [a], "outputs": [b]} for a, b in ("ut", "tv")]
        functions.append({"name": f"F{i + 1}", "nodes": calls})
    return [each | {"inputs": ["u"], "outputs": ["v"]} for each in functions]


def write_file_bytes(opscope):
    with (opscope.folder / "g.json").open("wb") as file:
        file.truncate((1 << 40) + 1)


def write_text_bytes(opscope):
    with (opscope.folder / "g.json").open("w") as file:
        file.write("{" + " " * 300)
        file.truncate((1 << 29) + 1)


def write_json_nodes(opscope):
    (opscope.folder / "g.json").write_text('{"nodes": [' + '{"op": "Neg"},' * 1_000_001 + "]}")


def write_onnx_nodes(opscope):
    graph = b"\x0a\x00" * (1 << 20)  # Its length, 2^21, is the varint 80 80 80 01.
    (opscope.folder / "g.json").write_bytes(
        b"\x08\x0a\x3a\x80\x80\x80\x01" + graph + b"\x42\x02\x10\x11"
    )


def write_npz_bomb(opscope):
    with zipfile.ZipFile(opscope.folder / "w.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w.npy", bytes(1 << 20))
    opscope.graph([("Neg", ["w"], "y")], params="w.npz")
    return "--limit", "tensor_bytes=1KiB"


def from_graph(nodes, constants=None, **more):
    return lambda opscope: opscope.graph(nodes, constants=constants or {}, **more) and None


TRUE = {"op": "Equal", "inputs": ["i", "i"], "outputs": ["on"]}
HUGE = {"s": {"dtype": "int64", "shape": [2], "data": [1 << 20, 1 << 20]}}
POOL = {"op": "AveragePool", "inputs": ["x"], "outputs": ["y"]}
POOL["attrs"] = {"kernel_shape": [6, 3], "pads": [2**31 - 1, 1, 1, 1]}
PAST = {
    "file_bytes": write_file_bytes,
    "text_bytes": write_text_bytes,
    "nodes, in JSON": write_json_nodes,
    "nodes, in ONNX": write_onnx_nodes,
    "nodes, from functions": from_graph([("F40", ["x"], "y")], functions=doubling(40)),
    "rank, of an input": from_graph([("Neg", ["x"], "y")], inputs={"x": [1] * 65}),
    "rank, from an op": from_graph(
        [("Reshape", ["x", "s"], "y")],
        {"s": {"dtype": "int64", "shape": [65], "data": [2] + [1] * 64}},
    ),
    "nesting": from_graph(*nested(65)),
    "tensor_bytes, folded": from_graph([("ConstantOfShape", ["s"], "y")], HUGE),
    "tensor_bytes, planned": from_graph([("Expand", ["x", "s"], "y")], HUGE, inputs={"x": [1]}),
    "tensor_bytes, from padding": from_graph([POOL], inputs={"x": [4, 19, 9, 10]}),
    "tensor_bytes, of an input": from_graph([("Neg", ["x"], "y")], inputs={"x": [1 << 40]}),
    "tensor_bytes, in an archive": write_npz_bomb,
    "loop_trips, known": from_graph(*loop([], "go", 1 << 40)),
    "loop_trips, endless": from_graph(*loop([TRUE], "on", 2**63 - 1)),
}


@pytest.mark.parametrize("case", PAST)
def test_past_a_limit_is_refused_within_1_gib_and_names_its_flag(opscope, case):
    options = PAST[case](opscope) or ()
    if SANITIZED and "endless" in case:
        options = ("--limit", "loop_trips=1000")
    message = opscope.error("run", "g.json", "--threads", 1, *options, preexec_fn=cap)
    assert f"--limit {case.split(',')[0]}=N" in message


def test_limits_are_inclusive_and_can_be_raised(opscope):
    np.save(opscope.folder / "x.npy", np.array([1, 2], "float32"))
    from_graph(*nested(100))(opscope)
    assert outputs(opscope, "g.json", "-i", "x.npy", "--limit", "nesting=100")["y100"] == [-1, -2]
    from_graph(*loop([TRUE], "on", 5))(opscope)
    opscope("run", "g.json", "--limit", "loop_trips=5")
    assert "node 'loop'" in opscope.error("run", "g.json", "--limit", "loop_trips=4")
    for setting in ("nodes", "node=5", "nodes=0", "nodes=many", "nesting=1e6"):
        assert f"--limit {setting}: " in opscope.error("run", "g.json", "--limit", setting)


def test_a_while_loop_with_no_bound_of_its_own_runs(opscope):
    more = {"op": "Less", "inputs": ["i", "three"], "outputs": ["on"]}
    nodes, constants = loop([more], "on", 2**63 - 1)
    three = {"three": {"dtype": "int64", "shape": [], "data": [3]}}
    opscope("run", opscope.graph(nodes, constants=constants | three))


def test_recursion_is_named(opscope):
    (function,) = doubling(0)
    function["nodes"][0]["op"] = "F0"
    assert "'F0' calls itself" in opscope.error(
        "run", opscope.graph([("F0", ["x"], "y")], functions=[function])
    )


def test_weights_stay_in_the_models_folder_but_a_caches_links_work(opscope):
    """As the Hugging Face cache lays a model out."""
    model = onnx.parser.parse_model(HEADER + "g () => (float[2] y) { y = Neg (w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 2], "float32"), "w"))
    blobs, snapshot = opscope.folder / "blobs", opscope.folder / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "a", save_as_external_data=True, location="m.data", size_threshold=0)
    (blobs / "m.data").rename(blobs / "b")
    (snapshot / "m.onnx").symlink_to("../../blobs/a")
    (snapshot / "m.data").symlink_to("../../blobs/b")
    assert outputs(opscope, snapshot / "m.onnx")["y"] == [-1, -2]
    for path in ("../w.npz", str(blobs / "b")):
        graph = opscope.graph([("Neg", ["x"], "y")], params=path)
        assert "inside the model's folder" in opscope.error("run", graph)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("target", ["out", "out.npz"])
def test_an_interrupted_dump_leaves_nothing_and_dies_of_its_signal(opscope, stop, target):
    slow = {"op": "MatMul", "inputs": ["v", "v"], "outputs": ["u"]}
    nodes, constants = loop([slow], "go", 900_000)
    nodes[0]["attrs"]["body"]["graph"]["outputs"][1] = "u"
    opscope.graph(nodes, {"x": [64, 64]}, constants=constants)
    command = [
        BIN / "opscope",
        "dump",
        "g.json",
        "-o",
        target,
        "--only",
        "y",
        "--log-level",
        "info",
    ]
    with subprocess.Popen(
        command,
        cwd=opscope.folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: "planned" in process.stderr.readline())
        process.send_signal(stop)
        assert "error" not in process.stderr.read()
    assert process.returncode == -stop
    assert [path.name for path in opscope.folder.iterdir()] == ["g.json"]


def test_a_closed_pipe_ends_the_command_quietly(opscope):
    np.save(opscope.folder / "x.npy", np.zeros(100_000, "float32"))
    graph = opscope.graph([("Neg", ["x"], "y")], {"x": [100_000]})
    command = [BIN / "opscope", "run", graph, "-i", "x.npy", "--format", "csv"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=opscope.folder, stdout=pipe, stderr=pipe) as process:
        assert process.stdout.readline().startswith(b"name,")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGPIPE


def test_a_long_chain_needs_no_deep_stack(opscope):
    count = 2000 if SANITIZED else 20_000
    nodes = [("Neg", [f"t{i - 1}" if i else "x"], f"t{i}") for i in range(count)][::-1]
    graph = opscope.graph(nodes, outputs=[f"t{count - 1}"])
    np.save(opscope.folder / "x.npy", np.array([1, 2], "float32"))

    def small_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    until = ("--until", f"t{count - 1}", "--only", f"t{count - 2}", "-o", "d.npz")
    for verb in (["run"], ["check"], ["diff"], ["profile", "--runs", 6], ["dump", *until]):
        opscope(*verb, graph, "-i", "x.npy", preexec_fn=small_stack)
    assert np.load(opscope.folder / "d.npz")[f"t{count - 2}"].tolist() == [-1, -2]
