"""Reports as the overlays of Model Explorer and Netron."""

import json

NODES = [("Abs", ["x"], "a"), ("Neg", ["a"], "b"), ("Log", ["b"], "c"), ("Relu", ["c"], "d")]


def test_model_explorer_gets_a_value_for_each_node_and_colours_for_faults(opscope):
    arguments = ["check", opscope.graph(NODES), "-i", "x=3,-4", "--format", "model-explorer"]
    data = json.loads(opscope(*arguments, code=1).stdout)
    assert [stop["stop"] for stop in data["gradient"]] == [0, 1]
    assert data["results"]["a"] == data["results"]["b"] == {"value": 4}
    assert data["results"]["c"]["bgColor"] != data["results"]["d"]["bgColor"]


def test_netron_gets_each_steps_time_and_kernel(opscope):
    graph = opscope.graph(NODES)
    opscope("profile", graph, "--runs", 3, "-o", "p.json")
    steps = json.loads((opscope.folder / "p.json").read_text())["steps"]
    data = json.loads(opscope("report", "p.json", "--model", graph, "--format", "netron").stdout)
    assert data["signature"] == "netron:attachment"
    assert {each["kind"] for each in data["metrics"] + data["metadata"]} == {"node"}
    times = {each["target"]: each["value"] for each in data["metrics"]}
    assert times == {step["name"]: step["median_us"] for step in steps}
    kernels = [each["value"] for each in data["metadata"] if each["name"] == "kernel"]
    assert kernels == [step["kernel"] for step in steps]
    assert "expected --model" in opscope.error("report", "p.json", "--format", "netron")


def test_python_has_the_same(opscope, package):
    model = package.Model.load(opscope.folder / opscope.graph(NODES))
    executor = package.DebugExecutor(model)
    executor.set_input("x", package.generate_inputs(model)["x"])
    view = package.GraphView(model, executor.check())
    assert list(json.loads(view.to_model_explorer())["results"]) == ["a", "b", "c", "d"]
    assert 'id="drawing"' in view.to_html()
