"""Names of dimensions: one on unequal sizes, and formulas."""

import numpy as np
import pytest


def passing(opscope, inputs):
    """A graph whose outputs are its inputs, each with "_out" after its name."""
    nodes = [("Neg", [name], name + "_out") for name in inputs]
    return opscope.graph(nodes, inputs, outputs=[node[2] for node in nodes])


def shapes(opscope, *arguments):
    return [each["shape"] for each in opscope.json("run", *arguments)["outputs"]]


@pytest.mark.parametrize("name", ["None", "?", "unk__1", "batch"])
def test_given_tensors_decide_with_one_notice(opscope, name):
    declared = [{"name": "y", "dtype": "float32", "shape": [name, name]}]
    inputs = {"a": [name, name], "b": [name, name]}
    graph = opscope.graph([("MatMul", ["a", "b"], "y")], inputs, value_info=declared)
    a, b = np.ones((2, 3), "float32"), np.ones((3, 4), "float32")
    np.savez(opscope.folder / "in.npz", a=a, b=b)
    done = opscope("run", graph, "-i", "in.npz", "-o", "y.npy")
    assert done.stderr.count(f"dimension '{name}' is 2 in input 'a', and 3 in input 'a'") == 1
    assert np.load(opscope.folder / "y.npy").tolist() == (a @ b).tolist()
    assert opscope("check", graph, "-i", "in.npz").stderr.count("dimension") == 1


def test_a_generated_input_follows_the_same_axis_or_the_option(opscope):
    graph = passing(opscope, {"a": ["None", "None"], "b": ["None", "None"]})
    assert shapes(opscope, graph, "--shape", "a=2x3") == [[2, 3], [2, 3]]
    assert shapes(opscope, graph, "--shape", "a=2x3", "--dim", "None=5") == [[2, 3], [5, 5]]
    graph = passing(opscope, {"a": ["None", "None"], "b": [1, 1, "None"]})
    assert "--dim None=SIZE" in opscope.error("run", graph, "--shape", "a=2x3")


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("past + n", 11),
        ("past+n-1", 10),
        ("2*(past - n) + 1", 7),
        ("past // 2", 3),
        ("past/2", 3),
        ("floor(n/3 - 1/3) + 1", 2),
        ("ceiling(past/n)", 2),
        ("Min(past, 512) * Max(1, n)", 28),
        ("-n + n**2 + past % n + Mod(past, 2)", 16),
        ("(((past - 1)//2)) + 1", 4),
    ],
)
def test_a_formula_is_worked_out_from_its_terms(opscope, formula, size):
    graph = passing(opscope, {"mask": [formula], "cache": ["past"], "ids": ["n"]})
    assert shapes(opscope, graph, "--dim", "past=7", "--shape", "ids=4") == [[size], [7], [4]]


def test_formulas_and_their_terms(opscope):
    graph = passing(opscope, {"mask": ["past + 2*n"], "cache": ["past"], "ids": ["n"]})
    assert "give --dim past=SIZE (" in opscope.error("run", graph, "--dim", "n=1")
    assert shapes(opscope, graph, "--shape", "mask=9", "--dim", "past=3") == [[9], [3], [3]]
    assert shapes(opscope, graph, "--dim", "past + 2*n=2", "--dim", "n=1") == [[2], [0], [1]]
    done = opscope("run", graph, "--shape", "mask=9", "--dim", "past=1", "--dim", "n=1")
    assert "'past + 2*n' is 9 in input 'mask', and 3 by its terms" in done.stderr
    graph = passing(opscope, {"mask": ["past + n"], "ids": ["n"]})
    assert shapes(opscope, graph, "--dim", "past=5", "--dim", "n=1") == [[6], [1]]


@pytest.mark.parametrize(
    "name",
    ["batch-size", "batch size", "f(x)", "-1", "1/0", "(" * 5000],
    ids=lambda name: name[:10],
)
def test_any_name_can_be_given_a_size(opscope, name):
    assert shapes(opscope, passing(opscope, {"x": [name]}), f"--dim={name}=2") == [[2]]


def test_an_output_has_the_formula_that_it_follows(opscope):
    joined = {"op": "Concat", "inputs": ["cache", "ids"], "outputs": ["all"], "attrs": {"axis": 0}}
    nodes = [joined, ("Mul", ["all", "mask"], "y")]
    graph = opscope.graph(nodes, {"mask": ["past + n"], "cache": ["past"], "ids": ["n"]})
    assert opscope.json("inspect", graph)["outputs"][0]["shape"] == ["past + n"]
