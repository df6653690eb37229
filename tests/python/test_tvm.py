"""TVM's graphs, libraries, packages and reports, with a library that is written by hand."""

import csv
import io
import json
import struct
import tarfile

import numpy as np
import pytest
from conftest import BIN, ROOT

PUBLISHED = ROOT.parent / "shared/tvm/graphs"
CODES = {"i": 0, "u": 1, "f": 2}


def library(kind="llvm"):
    return BIN.parent / f"lib/libtvm_test_{kind}.so"


def text(data):
    data = data.encode() if isinstance(data, str) else data
    return struct.pack("<Q", len(data)) + data


def names_and_records(tensors, between):
    data = struct.pack("<Q", len(tensors)) + b"".join(map(text, tensors)) + between
    for x in tensors.values():
        data += struct.pack(
            "<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, x.ndim, CODES[x.dtype.kind], 8 * x.itemsize, 1
        )
        data += struct.pack(f"<{x.ndim}q", *x.shape) + text(x.tobytes())
    return data


def params(tensors):
    return struct.pack("<QQ", 0xF7E58D4F05049CB7, 0) + names_and_records(
        tensors, struct.pack("<Q", len(tensors))
    )


def with_blob(records, kind="llvm"):
    content = library(kind).read_bytes()
    blob = text(struct.pack("<Q", len(records)) + b"".join(records))
    start = content.index(b"the blob's place") - 16
    return content[:start] + blob + content[start + len(blob) :]


def factory(graph, weights):
    body = struct.pack("<Q", len(weights)) + names_and_records(weights, b"")
    return text("GraphExecutorFactory") + text(json.dumps(graph)) + body + text("default")


def tvm_graph(nodes, heads, **tables):
    """A node is (name, function or None, inputs, outputs); an output a shape or (shape, dtype)."""
    entries = [
        out if isinstance(out, tuple) else (out, "float32") for node in nodes for out in node[3]
    ]
    listed = []
    for name, function, inputs, outputs in nodes:
        counts = {"num_inputs": str(len(inputs)), "num_outputs": str(len(outputs))}
        attrs = {
            "func_name": function,
            "flatten_data": "0",
            "hash": "00ff",
            "data_layout": "NCHW",
            **counts,
        }
        node = {"op": "tvm_op", "attrs": attrs} if function else {"op": "null"}
        listed.append(node | {"name": name, "inputs": inputs})
    tables = {"storage_id": list(range(len(entries)))} | tables
    return {
        "nodes": listed,
        "arg_nodes": [i for i, node in enumerate(nodes) if not node[1]],
        "node_row_ptr": [0, *np.cumsum([len(node[3]) for node in nodes]).tolist()],
        "heads": heads,
        "attrs": {
            "shape": ["list_shape", [shape for shape, _ in entries]],
            "dltype": ["list_str", [dtype for _, dtype in entries]],
            **{key: ["list_int", values] for key, values in tables.items()},
        },
    }


WEIGHTS = {"p0": np.array([10, 20, 30, 40], "float32")}
GRAPH = tvm_graph(
    [
        ("x", None, [], [[4]]),
        ("p0", None, [], [[4]]),
        ("f", "add", [[0, 0, 0], [1, 0, 0]], [[4]]),
        ("halves", "halves", [[2, 0, 0]], [[2], [2]]),
        ("f", "reverse", [[3, 1, 0]], [[2]]),
        ("reshape_nop", "__nop", [[4, 0, 0]], [[1, 2]]),
    ],
    [[5, 0, 0], [3, 0, 0], [3, 0, 0], [0, 0, 0]],
    storage_id=[0, 77, 1, 2, 3, 1, 1],
)
EXPECTED = [[44, 33], [11, 22], [11, 22], [1, 2, 3, 4]]


@pytest.fixture
def tvm(opscope):
    """Writes files, and has g.json, g.params and x.npy."""

    def write(name, content):
        (opscope.folder / name).write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
        return name

    write("g.json", GRAPH)
    write("g.params", params(WEIGHTS))
    np.save(opscope.folder / "x.npy", np.array([1, 2, 3, 4], "float32"))
    return write


def outputs(opscope, *arguments):
    return [
        np.ravel(output["data"]).tolist() for output in opscope.json("run", *arguments)["outputs"]
    ]


def package(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["llvm", "c", "system"])
def test_every_container_runs_and_only_with_leave(opscope, tvm, kind):
    parts = ["g.json", "--lib", library(kind), "--params", "g.params"]
    assert outputs(opscope, *parts, "-i", "x.npy", "--threads", 2) == EXPECTED
    tvm("whole.so", with_blob([factory(GRAPH, WEIGHTS), text("_lib")], kind))
    members = {
        "mod.json": json.dumps(GRAPH).encode(),
        "mod.params": params(WEIGHTS),
        "mod.so": library(kind).read_bytes(),
    }
    tvm("tvmc.tar", package(members))
    tvm("tvmc.tgz", package({f"./{name}": data for name, data in members.items()}, "w:gz"))
    for model in ("whole.so", "tvmc.tar", "tvmc.tgz"):
        assert outputs(opscope, model, "--allow-native", "-i", "x.npy") == EXPECTED
        assert "--allow-native" in opscope.error("run", model, "-i", "x.npy")
    assert [weight["name"] for weight in opscope.json("inspect", "tvmc.tar")["weights"]] == ["p0"]


def test_a_linked_weight_needs_no_params(opscope, tvm):
    assert outputs(opscope, "g.json", "--lib", library(), "-i", "x.npy") == EXPECTED


def test_without_a_library_it_is_inspected_and_the_missing_functions_are_listed(opscope, tvm):
    nodes = opscope.json("inspect", "g.json")["nodes"]
    assert [(n["index"], n["name"], n["op"]) for n in nodes] == [
        (2, "f#2", "add"),
        (3, "halves", "halves"),
        (4, "f#4", "reverse"),
        (5, "reshape_nop", "__nop"),
    ]
    message = opscope.error("run", "g.json")
    assert "compiled functions" in message
    assert "'add', 'halves', 'reverse'" in message
    assert "no reference kernel" in opscope.error("diff", "g.json", "--lib", library())


def test_the_debugging_verbs_need_no_special_case(opscope, tvm):
    model = ["g.json", "--lib", library(), "-i", "x.npy"]
    step = opscope.json("profile", *model, "--runs", 2)["steps"][0]
    assert step["attributes"] == {"data_layout": "NCHW", "hash": "00ff"}
    assert [tensor["shape"] for tensor in step["inputs"]] == [[4], [4]]
    assert opscope.json("check", *model)["first_nonfinite"] is None
    entries = opscope.json("dump", *model, "-o", "dump")["tensors"]
    assert [entry["name"] for entry in entries] == [
        "f#2",
        "halves:0",
        "halves:1",
        "f#4",
        "reshape_nop",
    ]
    tvm("other.params", params({"p0": np.array([10, 20, 30, 41], "float32")}))
    found = opscope("diff", *model, "--params", "other.params", "--against", "dump", code=1).stdout
    assert "First divergence: node 'f#2'" in found


def test_reports_and_dumps_come_in_tvms_forms(opscope, tvm):
    model = ["g.json", "--lib", library(), "-i", "x.npy"]
    report = json.loads(opscope("profile", *model, "--runs", 2, "--format", "tvm-json").stdout)
    assert [call["Name"]["string"] for call in report["calls"]] == [
        "add",
        "halves",
        "reverse",
        "__nop",
    ]
    assert report["calls"][1]["Argument Shapes"] == {"string": "float32[4], float32[2], float32[2]"}
    assert report["device_metrics"]["cpu0"]["Percent"] == {"percent": 100}
    rows = list(csv.reader(io.StringIO(opscope("time", *model, "--format", "tvm-csv").stdout)))
    assert rows[0] == [
        "Argument Shapes",
        "Count",
        "Device",
        "Duration (us)",
        "Hash",
        "Name",
        "Percent",
        "data_layout",
    ]
    assert len(rows) == 5

    opscope("dump", *model, "--format", "tvm", "-o", ".")
    folder = opscope.folder / "_tvmdbg_device_CPU_0"
    keys = ["x", "p0", "f", "halves", "halves", "f", "reshape_nop"]
    places = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (4, 0), (5, 0)]
    values = [
        [1, 2, 3, 4],
        [10, 20, 30, 40],
        [11, 22, 33, 44],
        [11, 22],
        [33, 44],
        [44, 33],
        [[44, 33]],
    ]
    expected = {
        f"{key}____topo-index:{i}____output-num:{j}": np.array(x, "float32")
        for key, (i, j), x in zip(keys, places, values, strict=True)
    }
    assert (folder / "output_tensors.params").read_bytes() == params(dict(sorted(expected.items())))
    node = json.loads((folder / "_tvmdbg_graph_dump.json").read_text())["nodes"][4]
    assert (node["op"], node["inputs"], node["shape"], node["attrs"]["T"]) == (
        "reverse",
        ["halves"],
        [2],
        "type: float32",
    )
    assert (
        len(json.loads((folder / "_tvmdbg_execution_trace.json").read_text())["traceEvents"]) == 12
    )


def test_old_dialects(opscope, tvm):
    nodes = [
        ("x", None, [], [[2, 2]]),
        ("é", "rank_of", [[0, 0]], [[1]]),
        ("flat", "rank_of", [[0, 0, 3]], [[1]]),
        ("b", None, [], [([], "uint1")]),
        ("bits", "__copy", [[1, 0]], [([1], "int32")]),
    ]
    graph = tvm_graph(
        nodes, [[1, 0], [2, 0], [3, 0], [4, 0]], storage_id=[-1, 0, 1, -1, 2], dtype=[0] * 5
    )
    graph["nodes"][2]["attr"] = graph["nodes"][2].pop("attrs") | {"flatten_data": "1"}
    graph["nodes"][2]["control_deps"] = [1]
    graph["attrs"]["storage_allocated_bytes"] = ["size_t", 64]
    raw = json.dumps({"metadata": {}} | graph, ensure_ascii=False).encode("latin-1")
    assert outputs(opscope, tvm("old.json", raw), "--lib", library()) == [
        [2],
        [1],
        [True],
        [0x40000000],
    ]


def test_the_sorts_are_stable_and_agree_with_numpy(opscope, tvm):
    x = np.random.default_rng(0).integers(0, 3, (5, 7)).astype("float32")
    counts = np.array([7, 3, 0, 1, 5], "int32")
    np.savez(opscope.folder / "in.npz", x=x, counts=counts)
    nodes = [
        ("x", None, [], [[5, 7]]),
        ("counts", None, [], [([5], "int32")]),
        ("top", "top_two", [[0, 0]], [[5, 2], ([5, 2], "int64")]),
        ("all", "sort_columns", [[0, 0]], [[5, 7], [5, 7]]),
        ("some", "sort_some", [[0, 0], [1, 0]], [([5, 7], "int32")]),
    ]
    graph = tvm("s.json", tvm_graph(nodes, [[2, 0], [2, 1], [3, 0], [3, 1], [4, 0]]))
    top = np.argsort(-x, kind="stable")[:, :2]
    some = [
        [*np.argsort(-row[:n], kind="stable"), *range(n, 7)]
        for row, n in zip(x, counts, strict=True)
    ]
    expected = [
        np.take_along_axis(x, top, 1),
        top,
        np.sort(x, 0),
        np.argsort(x, 0, kind="stable"),
        some,
    ]
    assert outputs(opscope, graph, "--lib", library(), "-i", "in.npz") == [
        np.ravel(each).tolist() for each in expected
    ]


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_failure_in_any_task_names_the_node(opscope, tvm, threads):
    np.save(opscope.folder / "x.npy", np.array([1, 2, 3, -400], "float32"))
    message = opscope.error(
        "run", "g.json", "--lib", library("c"), "-i", "x.npy", "--threads", threads
    )
    assert "node 'f#4' (reverse): Assert fail: x[i] >= 0" in message


def changed(path, value):
    graph = json.loads(json.dumps(GRAPH))
    *parents, last = path
    place = graph
    for key in parents:
        place = place[key]
    place[last] = value
    return graph


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (["nodes", 2, "op"], "conv2d", "has not compiled"),
        (["nodes", 2, "inputs", 0], [4, 0, 0], "nodes[2].inputs[0]"),
        (["nodes", 2, "attrs", "num_inputs"], "3", "num_inputs"),
        (["nodes", 2, "attrs", "func_name"], "exit", "lacks 1 function"),
        (["nodes", 2, "attrs", "func_name"], "vendor", "tvm.contrib.cblas.matmul"),
        (["heads", 0], [3, 2], "heads[0]"),
        (["arg_nodes"], [0, 2], "arg_nodes[1]"),
        (["node_row_ptr", 6], 10**12, "one for each entry"),
        (["attrs", "shape", 1, 2], [-4], "entry 2"),
        (["attrs", "shape", 1, 2], [5], "node 'f#2' (add): Assert fail"),
        (["attrs", "shape", 1, 6], [3], "as many bytes"),
        (["attrs", "dltype", 1, 2], "int4", "int4"),
        (["attrs", "device_index"], ["list_int", [4] * 7], "device type 4"),
        (["nodes", 0, "name"], "p0", "names several nodes"),
    ],
)
def test_a_mismatched_graph_is_refused_with_the_cause(opscope, tvm, path, value, expected):
    graph = tvm("bad.json", changed(path, value))
    assert expected in opscope.error("run", graph, "--lib", library(), "--params", "g.params")


def test_truncated_or_foreign_artifacts_are_refused(opscope, tvm):
    whole = with_blob([factory(GRAPH, WEIGHTS)])
    archive = package({"mod.json": json.dumps(GRAPH).encode(), "mod.so": whole}, "w:gz")
    for content, arguments in (
        (whole, ["cut", "--allow-native"]),
        (archive, ["cut", "--allow-native"]),
        (params(WEIGHTS), ["g.json", "--lib", library(), "--params", "cut"]),
    ):
        for share in (0.1, 0.5, 0.9):
            tvm("cut", content[: int(share * len(content))])
            assert "truncated" in opscope.error("run", *arguments)
    assert "'opencl'" in opscope.error(
        "run", tvm("m.so", with_blob([text("opencl")])), "--allow-native"
    )
    assert "truncated" in opscope.error(
        "run", tvm("m.so", with_blob([factory(GRAPH, WEIGHTS)[:-40]])), "--allow-native"
    )
    assert "graph embedded" in opscope.error("run", library(), "--allow-native")
    tvm("other.params", params({"p0": np.zeros(5, "float32")}))
    assert "float32[5]" in opscope.error(
        "run", "g.json", "--lib", library(), "--params", "other.params"
    )


@pytest.mark.skipif(not PUBLISHED.exists(), reason=f"there is no folder {PUBLISHED}")
def test_published_graphs_are_read(opscope):
    for path in PUBLISHED.glob("*.json"):
        graph = json.loads(path.read_text())
        weights = path.with_suffix(".params")
        found = opscope.json("inspect", path, *(["--params", weights] if weights.exists() else []))
        calls = [node["attrs"]["func_name"] for node in graph["nodes"] if node["op"] == "tvm_op"]
        assert [node["op"] for node in found["nodes"]] == calls
        assert len(found["inputs"]) + len(found["weights"]) == len(graph["arg_nodes"])
        shapes = [
            graph["attrs"]["shape"][1][graph["node_row_ptr"][n] + i] for n, i, _ in graph["heads"]
        ]
        assert [output["shape"] for output in found["outputs"]] == shapes
        assert calls[0] in opscope.error("run", path) or len(set(calls)) > 20
