import json
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def passes_through(opscope, dtype="float32"):
    """A graph whose output y is its input x, of any shape."""
    graph = {
        "format": "opscope",
        "version": 1,
        "inputs": [{"name": "x", "dtype": dtype}],
        "nodes": [{"op": "Identity", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    (opscope.folder / "g.json").write_text(json.dumps(graph))
    return "g.json"


def write_npy(path, array, version=None):
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)


def write_npz(save, path, array):
    with path.open("wb") as file:
        save(file, x=array)


WRITERS = {
    "npy": write_npy,
    "npy 2": lambda path, x: write_npy(path, x, (2, 0)),
    "npy 3": lambda path, x: write_npy(path, x, (3, 0)),
    "fortran": lambda path, x: write_npy(path, np.array(x, order="F")),
    "big-endian": lambda path, x: write_npy(path, x.astype(x.dtype.newbyteorder(">"))),
    "npz": lambda path, x: write_npz(np.savez, path, x),
    "compressed npz": lambda path, x: write_npz(np.savez_compressed, path, x),
    "safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path),
    "raw pb": lambda path, x: path.write_bytes(numpy_helper.from_array(x).SerializeToString()),
    "typed pb": lambda path, x: path.write_bytes(
        helper.make_tensor(
            "x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x.flatten().tolist()
        ).SerializeToString()
    ),
}
READERS = {
    "npy": np.load,
    "npz": lambda path: np.load(path)["y"],
    "safetensors": lambda path: safetensors.numpy.load_file(path)["y"],
    "pb": lambda path: numpy_helper.to_array(onnx.load_tensor(path)),
}
ARRAYS = [(np.arange(24).reshape(2, 3, 4) - 3).astype(dtype) for dtype in DTYPES]
ARRAYS += [np.array(1.5, "float32"), np.zeros((0, 3), "float32")]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda x: f"{x.dtype}{x.shape}")
def test_every_format_is_read_by_content_and_written(opscope, array):
    graph = passes_through(opscope, str(array.dtype))
    for i, (kind, write) in enumerate(WRITERS.items()):
        extension, read = list(READERS.items())[i % len(READERS)]
        write(opscope.folder / "data", array)
        opscope("run", graph, "-i", "x=data", "-o", f"out.{extension}")
        found = read(opscope.folder / f"out.{extension}")
        np.testing.assert_array_equal(found, array, err_msg=kind, strict=True)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_truncated_file_is_an_error_that_names_it(opscope, kind):
    path = opscope.folder / "data"
    WRITERS[kind](path, np.ones((3, 4), "float32"))
    whole = path.read_bytes()
    for length in (0, 3, 9, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole[:length])
        message = opscope.error("run", passes_through(opscope), "-i", "x=data")
        assert "data: " in message
        assert "expected" in message


def test_a_damaged_npz_fails_its_checksum(opscope):
    path = opscope.folder / "x.npz"
    np.savez(path, x=np.ones(4, "float32"))
    path.write_bytes(path.read_bytes().replace(np.float32(1).tobytes(), bytes(4), 1))
    assert "entry 'x'" in opscope.error("run", passes_through(opscope), "-i", path)


def test_other_kinds_of_array_and_file_are_named(opscope):
    graph = passes_through(opscope)
    np.save(opscope.folder / "objects.npy", np.array([{}]))
    assert "pickled" in opscope.error("run", graph, "-i", "objects.npy")
    with zipfile.ZipFile(opscope.folder / "weights.pt", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    assert "PyTorch" in opscope.error("run", graph, "-i", "weights.pt")


def test_bfloat16_is_widened_for_numpy_and_kept_in_the_manifest(opscope):
    np.save(opscope.folder / "x.npy", np.array([1.5, -3], "float32"))
    opscope("dump", passes_through(opscope, "bfloat16"), "-i", "x.npy", "-o", "dump")
    (entry,) = json.loads((opscope.folder / "dump/manifest.json").read_text())["tensors"]
    assert entry["dtype"] == "bfloat16"
    found = np.load(opscope.folder / "dump" / entry["file"])
    np.testing.assert_array_equal(found, np.array([1.5, -3], "float32"), strict=True)


def test_a_wider_input_is_converted_unless_it_does_not_fit(opscope):
    np.save(opscope.folder / "x.npy", np.array([0.5]))
    assert "from float64" in opscope("run", passes_through(opscope), "-i", "x.npy").stderr
    np.save(opscope.folder / "x.npy", np.array([2**40]))
    assert "does not fit" in opscope.error("run", passes_through(opscope, "int32"), "-i", "x.npy")


@pytest.mark.parametrize(
    "other",
    [
        "a cat",
        b"bytes",
        np.array([{}, None]),
        np.datetime64("2020-01-01"),
        np.zeros(2, [("a", "f4")]),
    ],
    ids=["text", "bytes", "objects", "date", "records"],
)
def test_an_npz_entry_without_numbers_is_passed_over_unless_it_is_an_input(opscope, other):
    graph = opscope.graph([("Neg", ["x"], "y")])
    np.savez(opscope.folder / "in.npz", label=other, x=np.float32([1, 2]))
    with zipfile.ZipFile(opscope.folder / "in.npz", "a") as archive:
        archive.writestr("README", "mine")
    done = opscope("run", graph, "-i", "in.npz")
    assert done.stdout.split()[-2:] == ["-1", "-2"]
    assert "'label', 'README'" in done.stderr
    np.savez(opscope.folder / "in.npz", x=other, z=np.float32([1, 2]))
    assert "entry 'x'" in opscope.error("run", graph, "-i", "in.npz")
    np.savez(opscope.folder / "in.npz", label=other)
    assert "found only 'label'" in opscope.error("run", graph, "-i", "in.npz")


@pytest.mark.parametrize("location", ["w.bin", "empty.bin", "absent.bin"])
def test_external_data_of_length_0(opscope, location):
    def external(name, size, file, offset):
        tensor = onnx.TensorProto(name=name, dims=[size], data_type=1, data_location=1)
        for key, value in {"location": file, "offset": offset, "length": 0}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    (opscope.folder / "w.bin").write_bytes(np.float32([7, 1, 2]).tobytes())
    (opscope.folder / "empty.bin").touch()
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[3] y)'
        "{ y = Concat<axis = 0>(x, none, w) }"
    )
    model.graph.initializer.extend(
        [external("none", 0, location, 12), external("w", 2, "w.bin", 4)]
    )
    (opscope.folder / "m.onnx").write_bytes(model.SerializeToString())
    assert opscope.json("run", "m.onnx")["outputs"][0]["data"][1:] == [1, 2]
    opscope("check", "m.onnx")
