"""Holds the Python package to version 1: every name and argument in api.txt, and their use.

Its arguments are this folder, an empty one, and perhaps the address of a server.
"""

import ast
import sys
from pathlib import Path

import numpy as np
import opscope

here, out = map(Path, sys.argv[1:3])


def surface(path):
    """Each public class, base and function; a function with its arguments, in order."""
    found = set()

    def walk(prefix, body):
        for each in body:
            if isinstance(each, ast.ClassDef):
                found.update((each.name, ast.unparse(base)) for base in each.bases)
                walk(f"{each.name}.", each.body)
            elif isinstance(each, ast.FunctionDef):
                ordered = [argument.arg for argument in each.args.args]
                found.update((prefix + each.name, *ordered[:n]) for n in range(len(ordered) + 1))
                found.update((prefix + each.name, "*", key.arg) for key in each.args.kwonlyargs)

    walk("", ast.parse(path.read_text()).body)
    return {each for each in found if not each[0].startswith(("_weight", "Model._mod"))}


today = surface(Path(opscope.__file__).with_name("_core.pyi"))
assert surface(here / "api.txt") <= today, surface(here / "api.txt") - today

inputs = {"x": np.array([[1, 2]], "float32"), "again": True}
executors = [opscope.DebugExecutor(opscope.Model.load(here / "graph.json"), threads=1)]
executors += [opscope.RemoteExecutor(address, here / "graph.json") for address in sys.argv[3:]]
for executor in executors:
    executor.set_inputs(inputs)
    executor.run()
    assert executor.get_output("y").tolist() == [[48, 0]]
    assert executor.diff(here / "dump").first_divergence is None
    assert "median_us" in executor.profile(runs=6).to_pandas()

opscope.Model.load(here / "graph.json").save(out / "m.onnx")
opscope.save_reference(model=out / "m.onnx", inputs=inputs, path=out / "r.npz")
assert opscope.reference_tensors(model=out / "m.onnx", inputs=inputs)["h"].tolist() == [[5, 0]]
table = opscope.sweep(
    models=[out / "m.onnx"],
    shapes=[{}],
    options=[{"threads": 1}],
    data=[inputs],
    against="onnxruntime",
    cluster=None,
    workers=1,
    save=out / "sweep",
    progress=None,
)
assert table.diverged.tolist() == [False]
assert {"model", "sample", "node", "tensor", "max_rel", "report", "error", "host", "cpu"} <= {
    *table
}

errors = ("InvalidInput", "Unsupported", "Device", "SystemFailure", "Internal")
assert all(issubclass(getattr(opscope, f"{name}Error"), opscope.Error) for name in errors)
assert {"report", "module", "folded"} <= {*opscope.ModuleDiff.__dataclass_fields__}
assert all(map(callable, (opscope.diff_module, opscope.profile_module, opscope.tvm.get_function)))
assert {"as_profile", "dump", "to_csv", "to_json"} <= {*vars(opscope.tvm)}
