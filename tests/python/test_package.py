"""`import opscope`."""

import html
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from conftest import ROOT
from test_loading import HEADER

api = pytest.importorskip("opscope", reason="built without Python")

CNN = ROOT / "examples/small_cnn.json"


def executor_of(text, **options):
    model = onnx.parser.parse_model(HEADER + text).SerializeToString()
    return api.DebugExecutor(api.Model.parse(model), **options)


def echo(dtype):
    inputs = [{"name": "x", "dtype": dtype}]
    nodes = [{"op": "Identity", "inputs": ["x"], "outputs": ["y"]}]
    graph = {"format": "opscope", "version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    return api.GraphExecutor(api.Model.parse(json.dumps(graph)))


@pytest.fixture
def cnn():
    executor = api.DebugExecutor(api.Model.load(CNN), threads=1)
    executor.set_inputs(api.generate_inputs(executor.model))
    return executor


@pytest.mark.parametrize(
    "dtype",
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split(),
)
def test_arrays_of_any_dtype_and_layout_go_in_and_come_out(dtype):
    whole = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    frozen = np.broadcast_to(whole[0, 0], (2, 4))
    odd = np.frombuffer(b"\0" + whole.tobytes(), dtype, offset=1)
    swapped = whole.astype(whole.dtype.newbyteorder())
    executor = echo(dtype)
    for value in (whole, whole.T, whole[:, ::-2], frozen, odd, swapped, whole[1, 1, 1], whole[:0]):
        executor.set_input("x", value)
        executor.run()
        result = executor.get_output("y")
        assert (result.dtype, result.shape) == (dtype, value.shape)
        assert result.tolist() == value.tolist()


def test_zero_copy_shares_memory_and_keeps_it_alive():
    executor = executor_of("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    x, y = np.array([1, 2], "float32"), np.zeros(2, "float32")
    executor.set_input_zero_copy(0, x)
    executor.set_output_zero_copy(0, y)
    x[0] = 5
    del x
    executor.run()
    assert y.tolist() == [-5, -2]
    with pytest.raises(api.InvalidInputError, match="contiguous"):
        executor.set_input_zero_copy(0, np.zeros(4, "float32")[::2])
    y.flags.writeable = False
    with pytest.raises(api.InvalidInputError, match="read-only"):
        executor.set_output_zero_copy(0, y)
    executor.set_output_zero_copy(0, None)
    executor.run()
    view = executor.get_output_zero_copy(0)
    del executor
    assert view.tolist() == [-5, -2]


def test_errors_are_exceptions_that_say_what_is_wrong(cnn):
    assert (cnn.options.threads, cnn.options.checkpoint_root) == (1, None)
    name = cnn.inputs[0].name
    for work, expected in [
        (lambda: cnn.set_input(name, np.zeros(3)), r"found float64\[3\]"),
        (lambda: cnn.set_input(name, np.zeros(3, complex)), "of complex128"),
        (lambda: cnn.set_input(name, "text"), "found str"),
        (lambda: cnn.run_individual(mode="alone"), "'isolated', 'in-order', found 'alone'"),
        (lambda: api.Model.load("absent.onnx"), "absent.onnx"),
        (lambda: api.set_limits(node=1), "unknown limit 'node'"),
    ]:
        with pytest.raises(api.InvalidInputError, match=expected):
            work()
    with pytest.raises(api.UnsupportedError, match="'Foo'") as caught:
        executor_of("g (float[2] x) => (float[2] y) { y = Foo (x) }")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), api.Error)
    cnn.run()


def test_partial_execution_capture_and_replacement():
    executor = executor_of("g (float x) => (float y) { t = Add (x, x)\n y = Mul (t, t) }")
    executor.set_input(np.int64(0), np.float32(3))
    assert executor.get_tensor("t") == executor.get_node_output(0) == 6
    seen = []
    executor.capture(seen.append)
    assert [(each.name, each.value) for each in seen] == [("t", 6), ("y", 36)]
    executor.set_tensor("t", np.float32(10))
    assert executor.get_output("y") == 100


def test_a_callbacks_exception_comes_out_as_itself_and_it_cannot_reenter(cnn):
    def fail(*_):
        raise ZeroDivisionError("mine")

    for work in (lambda: cnn.capture(fail), lambda: cnn.check(progress=fail)):
        with pytest.raises(ZeroDivisionError, match="mine"):
            work()
    with pytest.raises(api.InvalidInputError, match="one at a time"):
        cnn.capture(lambda _: cnn.run())
    cnn.run()


def test_reports_agree_with_their_json_and_become_tables_and_html(cnn, tmp_path):
    profile = cnn.profile(runs=6, collectors=[api.builtin_metrics(["page_faults"])])
    timers = api.Timers()
    with timers["a"]:
        pass
    for report, rows in [
        (cnn.plan(), "steps"),
        (cnn.run_individual(number=1, repeat=2), "steps"),
        (profile, "steps"),
        (api.compare(profile, profile), "steps"),
        (cnn.diff_reference_kernels(), "tensors"),
        (cnn.check(), "tensors"),
        (cnn.sensitivity(), "tensors"),
        (cnn.tune(tmp_path / "t.json"), "choices"),
        (timers.summary(), "timers"),
    ]:
        stored = json.loads(report.to_json())
        assert [key for key in list(stored)[2:] if not hasattr(report, key)] == []
        table = report.to_pandas()
        assert len(table) == len(stored[rows])
        for key, value in (stored[rows] or [{}])[0].items():
            assert hasattr(getattr(report, rows)[0], key)
            if isinstance(value, int | float):
                assert table[key][0] == value
        assert pickle.loads(pickle.dumps(report)).to_json() == report.to_json()
        assert str(report) == report.to_table()
        assert report._repr_html_().startswith(("<pre>", "<iframe"))
    assert html.escape(profile.to_html()) in profile._repr_html_()
    assert "metrics.page_faults" in profile.grouped("op").to_pandas()
    assert "error.max_abs" in cnn.diff_reference_kernels().to_pandas()
    assert len(cnn.bench(runs=4).to_pandas()) == 4


def test_timers_are_context_managers():
    timers, timeline, text, hooked = api.Timers(skip_first=1), api.Timeline(), io.StringIO(), []
    timers.record_into(timeline)
    timers.add_hook(hooked.append)
    for _ in range(3):
        with timers["load"]:
            pass
    with pytest.raises(KeyError), timers["load"]:
        raise KeyError
    timers.set_enabled(False)
    with timers["load"]:
        pass
    timers.report(text)
    assert "load" in text.getvalue()
    assert [(each.name, each.calls) for each in hooked[0].timers] == [("load", 2)]
    assert {span.name for span in timeline.spans} == {"load"}


def test_custom_ops_and_collectors_are_written_in_python():
    kept = []

    def scale(node, inputs):
        kept.append(node)
        return np.repeat(inputs[0], 2) * node.float_attr("by", 1.0)

    class Calls(api.MetricCollector):
        def start(self):
            self.before = len(kept)

        def stop(self):
            return {"calls": len(kept) - self.before}

    api.register_op(
        "Twice", scale, domain="local", output_shapes=lambda n: [[2 * n.input_types[0].shape[0]]]
    )
    executor = executor_of("g (float[2] x) => (float[4] y) { y = local.Twice <by = 3.0> (x) }")
    executor.set_input("x", np.array([1, 2], "float32"))
    assert executor.get_output(0).tolist() == [3, 3, 6, 6]
    assert executor.profile(runs=6, collectors=[Calls()]).steps[0].metrics == {"calls": 1}
    with pytest.raises(api.InvalidInputError, match="only during its call"):
        kept[0].int_attr("by", 0)


ENDLESS = """g (float[256, 256] x) => (float[256, 256] y) <int64 n = {999999}> {
    y = Loop (n, , x) <body = b (int64 i, bool go, float[N, N] v) => (bool on, float[N, N] u) {
        on = Identity (go)
        u = MatMul (v, v) }>
}"""


def test_the_gil_is_released_and_ctrl_c_ends_a_run():
    executor = executor_of(ENDLESS, threads=1)
    executor.set_input("x", np.zeros((256, 256), "float32"))

    def interrupt():  # This gets anywhere only if the run lets go of the GIL.
        for frame in iter(lambda: sys._current_frames()[threading.main_thread().ident], None):
            if frame.f_code is run.__code__:
                break
        with pytest.raises(api.InvalidInputError, match="one at a time"):
            executor.get_input(0)
        os.kill(os.getpid(), signal.SIGINT)

    def run():
        executor.run()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        thread.join()
        signal.signal(signal.SIGINT, handler)
    assert executor.get_input(0).shape == (256, 256)


def test_onnx_runtimes_tensors_are_a_reference(opscope):
    model = opscope.folder / "m.onnx"
    proto = onnx.parser.parse_model(
        HEADER + "g (float[2] x) => (float[2] y) { t = Mul (x, w)\n y = Abs (t) }"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, -3], "float32"), "w"))
    onnx.save(proto, model, save_as_external_data=True, location="w.bin", size_threshold=0)
    np.save(opscope.folder / "x.npy", np.array([1, 2], "float32"))
    api.save_reference(model, opscope.folder / "x.npy", opscope.folder / "r.npz")
    saved = {name: value.tolist() for name, value in np.load(opscope.folder / "r.npz").items()}
    assert saved == {"x": [1, 2], "t": [2, -6], "y": [2, 6]}
    assert len(opscope.json("diff", model, "-i", "x.npy", "--against", "r.npz")["tensors"]) == 2


def test_tvms_functions_and_test_vectors(cnn, tmp_path):
    assert api.tvm.get_function(cnn, "get_num_outputs")() == 1
    assert "calls" in json.loads(
        api.tvm.to_json(cnn.model, api.tvm.as_profile(cnn.run_individual()))
    )
    (case,) = api.write_vectors(ROOT / "examples/vectors.json", tmp_path, only=["basic"])
    assert (case.output.shape, case.folder) == ([1, 2, 2, 2], tmp_path / "basic")


def test_the_package_has_the_command_and_exports_the_whole_core():
    done = subprocess.run([sys.executable, "-m", "opscope", "--version"], capture_output=True)
    assert done.stdout.decode() == f"opscope {api.__version__}\n"
    public = {name for name in vars(api._core) if not name.startswith("_")}
    assert public - set(api.__all__) == {"version"}


def test_the_stub_has_each_report_field_with_its_type():
    stub = Path(api.__file__).with_name("_core.pyi").read_text()
    assert "def part_of(self) -> str: ..." in stub
    assert "def steps(self) -> list[StepProfile]: ..." in stub


@pytest.mark.parametrize(("old", "new"), [('"row": 0', '"row": 1'), ("[1, 1, 2, 2]", "[0]")])
def test_a_stored_diff_that_contradicts_itself_is_refused(old, new):
    text = (ROOT / "tests/released/v1/reports/diff.json").read_text()
    with pytest.raises(api.InvalidInputError, match="expected"):
        api.DiffReport.from_json(text.replace(old, new))
