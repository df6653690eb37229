"""Compiles small and real networks with Apache TVM 0.19, and saves what TVM computes for them.

Each gets a folder with mod.json, mod.params, mod.so, inputs.npz, and expected.npz with every node's
outputs. `tvm_check.py` then holds opscope to those. It needs a TVM that still has Relay.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TOPHUB_LOCATION"] = "NONE"  # Otherwise a build tries to download tuning logs.

import numpy as np
import tvm
from tvm import relay
from tvm.contrib.debugger import debug_executor
from tvm.driver import tvmc
from tvm.relay import testing

Network = tuple[Any, dict[str, Any]]
LLVM = "llvm -mcpu=haswell"


def resnet18() -> Network:
    network: Network = testing.resnet.get_workload(num_layers=18, batch_size=1)
    return network


def small_cnn() -> Network:
    x = relay.var("data", shape=(1, 3, 64, 64))
    for index, channels in enumerate((16, 32, 64)):
        weight = relay.var(f"conv{index}_weight")
        x = relay.nn.conv2d(x, weight, kernel_size=(3, 3), channels=channels, padding=(1, 1))
        x = relay.nn.max_pool2d(relay.nn.relu(x), pool_size=(2, 2), strides=(2, 2))
    x = relay.nn.dense(relay.nn.batch_flatten(x), relay.var("fc_weight"), units=10)
    body = relay.nn.softmax(x)
    network: Network = testing.create_workload(relay.Function(relay.analysis.free_vars(body), body))
    return network


def quantized() -> Network:
    with relay.quantize.qconfig(
        calibrate_mode="global_scale", global_scale=8.0, skip_conv_layers=[]
    ):
        return relay.quantize.quantize(*small_cnn()), {}


def split_topk() -> Network:
    x = relay.var("data", shape=(64, 3000))
    parts = relay.split(relay.exp(x), 3, axis=1)
    rows = relay.reshape(relay.annotation.stop_fusion(parts[0] + parts[2]), (128, 500))
    top = relay.topk(relay.floor(rows), k=5)  # With many ties.
    outputs = [
        top[0],
        top[1],
        relay.argsort(parts[1], is_ascend=False),
        relay.sort(parts[1], axis=0),
        parts[2],
    ]
    return tvm.IRModule.from_expr(relay.Function([x], relay.Tuple(outputs))), {}


CASES: dict[str, tuple[Callable[[], Network], str]] = {
    "resnet18": (resnet18, LLVM),
    "quantized": (quantized, LLVM),
    "split_topk": (split_topk, LLVM),
    "c_target": (small_cnn, "c"),
    "system_lib": (small_cnn, LLVM),
    "cuda": (small_cnn, "cuda -arch=sm_80"),
}


def save_expected(folder: Path, factory: Any, inputs: dict[str, Any]) -> None:
    """Under "NODE:OUTPUT", with TVM's node ids."""
    library = tvm.runtime.load_module(str(folder / "mod.so"))
    graph = factory.get_graph_json()
    executor = debug_executor.create(graph, library, tvm.cpu())
    executor.set_input(**inputs, **factory.get_params())
    rows = json.loads(graph)["node_row_ptr"]
    expected = {}
    for index, node in enumerate(json.loads(graph)["nodes"]):
        executor._execute_node(index)
        for output in range(rows[index + 1] - rows[index] if node["op"] != "null" else 0):
            expected[f"{index}:{output}"] = executor._get_node_output(index, output).numpy()
    np.savez(folder / "expected.npz", **expected)


def compile_case(folder: Path, name: str) -> None:
    make, target = CASES[name]
    module, params = make()
    runtime = relay.backend.Runtime("cpp", {"system-lib": name == "system_lib"})
    config = {"tir.disable_vectorize": target == "c"}
    with tvm.transform.PassContext(opt_level=3, config=config):
        factory = relay.build(module, target=target, params=params, runtime=runtime)
    folder.mkdir(parents=True, exist_ok=True)
    factory.get_lib().export_library(str(folder / "mod.so"), options=["-O2"])
    factory.export_library(str(folder / "whole.so"), options=["-O2"])
    (folder / "mod.json").write_text(factory.get_graph_json())
    (folder / "mod.params").write_bytes(relay.save_param_dict(factory.get_params()))
    if target == LLVM and name != "system_lib":
        for kind in ("so", "tar"):
            tvmc.TVMCModel(module, params).export_classic_format(
                factory, str(folder / f"tvmc_{kind}.tar"), lib_format=kind
            )
    shape = [int(size) for size in module["main"].params[0].type_annotation.shape]
    inputs = {"data": np.random.default_rng(0).standard_normal(shape, np.float32)}
    np.savez(folder / "inputs.npz", data=inputs["data"])
    if name not in ("system_lib", "cuda"):  # These two are held to the c target's network.
        save_expected(folder, factory, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:-1])
    args = parser.parse_args()
    for name in args.cases:
        compile_case(args.folder / name, name)
        print(f"compiled {name}", flush=True)


if __name__ == "__main__":
    main()
