"""`opscope.sweep`, in local processes and on a Ray cluster of two nodes."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from servers import wait_until

api = pytest.importorskip("opscope", reason="built without Python")


@pytest.fixture
def models(opscope, monkeypatch):
    monkeypatch.chdir(opscope.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(opscope.folder))
    monkeypatch.setenv("TMPDIR", str(opscope.folder))
    api.save_tensors("w.safetensors", {"w": np.ones((8, 8), "float32")})
    product = [("MatMul", ["x", "w"], "h")]
    return [
        opscope.graph(
            [*product, (op, ["h"], "y")], {"x": ["n", 8]}, f"{op}.json", params="w.safetensors"
        )
        for op in ("Relu", "Abs")
    ]


def never_overlap(table):
    ordered = table.sort_values("started")
    return (ordered.started.to_numpy()[1:] >= ordered.ended.to_numpy()[:-1]).all()


def test_a_grid_gives_a_row_for_each_case_with_its_hardware(models):
    shapes = [{"n": np.int64(1)}, {"x": (4, 8)}, {"m": 1}]
    table = api.sweep(models[0], shapes, [{"fuse": True}, {"fuse": False}], runs=6)
    good, bad = table[table.error.isna()], table[table.error.notna()]
    assert [each.inputs[0].type.shape[0] for each in good.report] == [1, 1, 4, 4]
    assert [len(each.steps) for each in good.report] == [1, 2, 1, 2]
    assert good.fuse.tolist() == [True, False, True, False]
    assert (good.median_us > 0).all()
    assert set(table.cpu) == {good.report[0].machine.cpu}
    assert ["'m'" in error for error in bad.error] == [True, True]
    with pytest.raises(api.InvalidInputError, match="unknown option 'thread'"):
        api.sweep(models, options={"thread": 1})


def test_a_data_set_is_diffed_sample_by_sample(models):
    np.save("up.npy", np.ones((1, 8), "float32"))
    data = ["up.npy", {"x": -np.ones((2, 8), "float32")}]
    table = api.sweep(models[0], data=data, against=models[1])
    assert table["sample"].tolist() == ["up.npy", 1]
    assert table.diverged.tolist() == [False, True]
    assert table.node[1] == "y"
    assert not api.sweep(models[0], data=data, against={"fuse": False}).diverged.any()


def test_finished_cases_survive_an_interruption(models):
    def interrupt(done, _total):
        if done == 2:
            raise KeyboardInterrupt

    arguments = (models, [{"n": 1}, {"n": 2}])
    with pytest.raises(KeyboardInterrupt):
        api.sweep(*arguments, runs=6, progress=interrupt)
    counts = []
    assert len(api.sweep(*arguments, runs=6, progress=lambda done, _: counts.append(done))) == 4
    assert counts == [3, 4]
    assert list(Path("opscope/sweeps").iterdir()) == []

    first = api.sweep(models[0], {"n": 1}, runs=6, save="kept").started[0]
    assert api.sweep(models[0], {"n": 1}, runs=6, save="kept").started[0] == first
    api.save_tensors("w.safetensors", {"w": np.zeros((8, 8), "float32")})
    assert api.sweep(models[0], {"n": 1}, runs=6, save="kept").started[0] > first


def test_two_sweeps_take_turns_on_one_machine(models):
    import pandas

    tables = []

    def measure(model):
        tables.append(api.sweep(model, [{"n": 1}, {"n": 2}], noise=0, budget_ms=300))

    threads = [threading.Thread(target=measure, args=[model]) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(tables) == 2
    assert never_overlap(pandas.concat(tables))


def lock_holder():
    """The process that is measuring now."""
    inode = f":{os.stat('opscope-sweep.lock').st_ino}"
    for line in map(str.split, Path("/proc/locks").read_text().splitlines()):
        if line[1] == "FLOCK" and line[5].endswith(inode):
            return int(line[4])
    return None


def on_two_nodes(models, victim):
    """Runs in a process of its own, whose environment keeps Ray to this machine."""
    import tempfile

    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.environ["RAY_TMPDIR"] = short  # Its sockets need a short path.
        cluster = Cluster(True, head_node_args=small | {"include_dashboard": False})
        try:
            second = cluster.add_node(**small)
            finished = []

            def kill_midway(done, _total):
                finished.append(done)
                if done == 2 and victim == "worker":
                    os.kill(wait_until(lock_holder), signal.SIGKILL)
                elif done == 2:
                    cluster.remove_node(second, allow_graceful=False)

            shapes = [{"n": n} for n in (1, 2, 3)]
            with pytest.raises(api.SystemFailureError, match="2 or more GPUs"):
                api.sweep(models, shapes, [{}, {"device": "cuda:1"}], cluster=cluster.address)
            table = api.sweep(
                models,
                shapes,
                cluster=cluster.address,
                progress=kill_midway,
                noise=0,
                budget_ms=700,
            )
        finally:
            cluster.shutdown()
    assert finished == [1, 2, 3, 4, 5, 6]
    assert table.error.isna().all(), table.error.tolist()
    assert [(Path(p.model).name, p.inputs[0].type.shape[0]) for p in table.report] == [
        (model, n) for model in models for n in (1, 2, 3)
    ]
    assert victim == "node" or table.attempts.sum() == 7
    assert never_overlap(table)


@pytest.mark.parametrize("victim", ["worker", "node"])
def test_on_ray_every_case_returns_once_though_a_worker_is_killed(models, victim):
    # Without a cluster's configuration file, Ray asks the clouds' metadata services where it is.
    Path("ray_bootstrap_config.yaml").write_text("min_workers: 0\n")
    settings = {
        "HOME": os.getcwd(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Which makes it use loopback.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    script = f"import test_sweep; test_sweep.on_two_nodes({models!r}, {victim!r})"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, check=True, timeout=400
    )
