"""`opscope serve`, through the command and through RemoteExecutor."""

import hashlib
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from conftest import BIN, ROOT
from decoders import Llama
from onnx_text import write_model
from servers import HAS_GRPC, Link, children_of, free_port, serving, sshd, wait_until
from test_loading import external_model, save
from test_tvm import library, tvm_graph

if not HAS_GRPC:
    pytest.skip("built without gRPC", allow_module_level=True)

CNN = ROOT / "examples/small_cnn.json"


@pytest.fixture
def server(opscope):
    with serving(opscope.folder) as process:
        yield process


def native(opscope, function):
    """A graph whose second node calls that function of the test library."""
    nodes = [
        ("x", None, [], [[4]]),
        ("first", "add", [[0, 0, 0], [0, 0, 0]], [[4]]),
        ("culprit", function, [[1, 0, 0]], [[4]]),
    ]
    (opscope.folder / f"{function}.json").write_text(json.dumps(tvm_graph(nodes, [[2, 0, 0]])))
    return f"{function}.json", "--lib", library()


def with_weights(opscope, name, values):
    safetensors.numpy.save_file({"w": values}, opscope.folder / f"{name}.safetensors")
    nodes = [("ReduceMax", ["w"], "y")]
    return opscope.graph(nodes, {}, f"{name}.json", params=f"{name}.safetensors")


def test_each_verb_gives_what_it_gives_here(opscope, server):
    remote = ("--remote", server.address)
    for verb in (["run"], ["check"], ["diff"], ["diff", "--against", "cpu", "--vs=--no-fuse"]):
        assert opscope.json(*verb, CNN, *remote) == opscope.json(*verb, CNN)
    assert len(opscope.json("bench", CNN, "--runs", 7, *remote)["samples_us"]) == 7
    for verb in (["time", "--repeat", 2], ["profile", "--runs", 6, "--metrics", "page_faults"]):
        there, here = opscope.json(*verb, CNN, *remote), opscope.json(*verb, CNN)
        assert there.keys() == here.keys()
        assert there["model"] == str(CNN)
        for theirs, ours in zip(there["steps"], here["steps"], strict=True):
            assert (theirs.keys(), theirs["nodes"]) == (ours.keys(), ours["nodes"])
            assert theirs["median_us"] > 0


@pytest.mark.parametrize("target", ["dump", "dump.npz"])
def test_a_dump_comes_back_and_can_be_sent_as_a_reference(opscope, server, target):
    remote = ("--remote", server.address)
    opscope("dump", CNN, "-o", target, *remote)
    here = opscope.json("diff", CNN, "--against", target)
    assert {row["error"]["max_abs"] for row in here["tensors"]} == {0}
    assert opscope.json("diff", CNN, "--against", target, *remote) == here
    opscope("diff", CNN, "--against", target, "--seed", 1, *remote, code=1)
    assert "ignores all" in opscope.error("diff", CNN, "--ignore", "*", *remote)
    stats = ("dump", CNN, "--stats-only", "-o", "stats")
    assert opscope.json(*stats, *remote) == opscope.json(*stats)


def test_findings_and_refusals_keep_their_exit_codes_and_our_paths(opscope, server):
    (opscope.folder / "in").mkdir()
    np.save(opscope.folder / "x.npy", np.array([1, 100], "float32"))
    graph = opscope.graph([("Exp", ["x"], "e")], name="in/g.json")
    remote = ("--remote", server.address)
    assert "'e'" in opscope("check", graph, "-i", "x.npy", *remote, code=1).stdout
    graph = opscope.graph([("Exp", ["z"], "e")], name="in/g.json")
    assert opscope.error("run", graph, *remote) == opscope.error("run", graph)
    assert "expected --remote" in opscope.error("run", CNN, "--job-deadline", 1)
    save(opscope, "g (float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Neg (w) }")
    assert "-100" in opscope("run", "m.onnx", "-i", "w=x.npy", *remote).stdout
    assert "found 'v'" in opscope.error("run", "m.onnx", "-i", "v=x.npy", *remote)
    assert "checkpoint" in opscope.error("run", CNN, "--checkpoint-root", ".", *remote)
    assert "HOST:PORT" in opscope.error("run", CNN, "--remote", "unix:/tmp/x:1")
    assert "cannot connect" in opscope.error(
        "run", CNN, "--remote", f"127.0.0.1:{free_port()}", code=3
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [("hang", "timed out after 2 s in step 'culprit'"), ("crash", "fault) in step 'culprit'")],
)
def test_a_hang_or_a_crash_names_its_step_and_the_next_job_runs(opscope, function, expected):
    with serving(opscope.folder, "--allow-native") as server:
        remote = ("--remote", server.address, "--job-deadline", 2)
        assert expected in opscope.error("run", *native(opscope, function), *remote, code=3)
        assert opscope.json("run", CNN, *remote[:2]) == opscope.json("run", CNN)


def test_the_servers_limits_on_time_and_memory_hold(opscope):
    body = {
        "inputs": ["i", "go", "v"],
        "nodes": [{"name": "again", "op": "MatMul", "inputs": ["v", "v"], "outputs": ["u"]}],
        "outputs": ["go", "u"],
    }
    loop = {"name": "loop", "op": "Loop", "inputs": ["n", "", "x"], "outputs": ["y"]}
    trips = {"n": {"dtype": "int64", "shape": [], "data": [900_000]}}
    slow = opscope.graph(
        [loop | {"attrs": {"body": {"graph": body}}}], {"x": [512, 512]}, "a.json", constants=trips
    )
    large = opscope.graph([("Add", ["x", "z"], "big")], {"x": [1 << 14, 1], "z": [1 << 14]})
    with serving(opscope.folder, "--job-deadline", 2, "--job-memory", "400MiB") as server:
        remote = ("--remote", server.address, "--job-deadline", 1000)
        assert "in step 'loop' (Loop); the server's" in opscope.error("run", slow, *remote, code=3)
        message = opscope.error("run", large, *remote, code=3)
        assert all(part in message for part in ("'big'", "out of memory", "--job-memory"))
        opscope("run", CNN, *remote)


def test_a_server_that_dies_mid_reply_is_a_lost_connection(opscope, server):
    graph = opscope.graph([("Add", ["x", "z"], "y")], {"x": [4096, 1], "z": [4096]})
    with Link(server.address, on_reply=lambda total: total > 1 << 20 and server.kill()) as link:
        message = opscope.error("run", graph, "-o", "y.npz", "--remote", link.address, code=3)
    assert "connection lost" in message
    assert not (opscope.folder / "y.npz").exists()


def test_network_delay_is_in_no_figure(opscope):
    with serving(opscope.folder, "--allow-native") as server, Link(server.address, 0.2) as link:
        arguments = (*native(opscope, "one_millisecond"), "--remote", link.address)
        timed = opscope.json("time", *arguments, "--number", 1, "--repeat", 9)["steps"][1]
        whole = opscope.json("bench", *arguments, "--runs", 9)
    for figures in (timed, whole):  # The op spins for 1 ms, and one trip on the link takes 200.
        assert 1000 <= min(figures["samples_us"]) < 20_000


def test_files_are_sent_once_and_the_cache_stays_within_its_bound(opscope):
    size = 1 << 20
    graphs = [with_weights(opscope, f"m{i}", np.full(size, i, "uint8")) for i in range(3)]
    with serving(opscope.folder, "--cache-size", "2.5MiB") as server, Link(server.address) as link:
        sent = []
        for i in (0, 1, 0, 2, 0, 1):
            before = link.bytes["up"]
            assert opscope.json("run", graphs[i], "--remote", link.address)["outputs"][0][
                "data"
            ] == [i]
            sent.append((link.bytes["up"] - before) // size)
            cached = list((opscope.folder / "cache/opscope-files").iterdir())
            assert sum(path.stat().st_size for path in cached) <= 2.5 * size
    assert sent == [1, 1, 0, 1, 0, 1]
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() == path.name for path in cached)


def test_a_model_over_2_gib_is_sent(opscope, server):
    offset = (1 << 31) + 4096
    model = external_model("data/w.bin", offset)
    del model.graph.initializer[1]
    save(opscope, model)
    (opscope.folder / "data").mkdir()
    with (opscope.folder / "data/w.bin").open("wb") as file:
        file.seek(offset)
        file.write(np.array([1, 2, 3, 4], "float32").tobytes())
    (output,) = opscope.json("run", "m.onnx", "--remote", server.address)["outputs"]
    assert output["data"] == [-1, -2, -3, -4]
    for path in (opscope.folder / "cache/opscope-files").iterdir():
        path.unlink()


def test_oversized_uploads_are_refused_before_they_are_sent(opscope):
    graph = with_weights(opscope, "m", np.zeros(1 << 20, "float32"))
    with serving(opscope.folder, "--max-upload", "1MiB") as server, Link(server.address) as link:
        assert "too large" in opscope.error("run", graph, "--remote", link.address)
        assert link.bytes["up"] < 1 << 16
        opscope("run", CNN, "--remote", link.address)


def test_native_code_needs_the_servers_leave(opscope, server):
    for model in (native(opscope, "reverse"), (library(), "--allow-native")):
        message = opscope.error("run", *model, "--remote", server.address)
        assert "started with --allow-native" in message


def test_beyond_loopback_needs_tls_and_a_token_and_a_wrong_one_is_refused(opscope):
    for name in ("ours", "other"):
        subprocess.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem".split(),
            cwd=opscope.folder,
            capture_output=True,
            check=True,
        )
    (opscope.folder / "token").write_text("0123456789abcdef\n")
    tls, token = ("--tls-cert", "ours.pem", "--tls-key", "ours.key"), ("--token-file", "token")
    for given in ((), tls, token):
        assert "TLS and a token" in opscope.error("serve", "--listen", "0.0.0.0:0", *given)
    with serving(opscope.folder, *tls, *token) as server:
        run = ("run", CNN, "--remote", server.address)
        opscope(*run, "--tls-ca", "ours.pem", *token)
        assert "no token" in opscope.error(*run, "--tls-ca", "ours.pem")
        wrong = os.environ | {"OPSCOPE_TOKEN": "0123456789abcdeF"}
        assert "refused the token" in opscope.error(*run, "--tls-ca", "ours.pem", env=wrong)
        assert "with TLS" in opscope.error(*run, "--tls-ca", "other.pem", *token, code=3)
        assert "without TLS" in opscope.error(*run, *token, code=3)
        assert "in use" in opscope.error(
            "serve", "--listen", server.address, "--cache", "c", code=3
        )


def field(number, content):
    """A length-delimited protobuf field."""
    size, prefix = len(content), b""
    while size > 127:
        prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + prefix + bytes([size]) + content


def raw_job(address, subject, name=b"@m/g", content=b"{}", sent=None):
    """All that the server says to a client that keeps none of our client's rules."""
    import grpc

    digest = hashlib.sha256(content).hexdigest().encode()
    file = field(1, name) + field(2, digest) + bytes([3 << 3, len(content)])
    job = field(1, json.dumps({"task": "run", "subject": subject}).encode()) + field(2, file)
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_stream("/opscope.wire.Jobs/Run")
        return b"".join(call(iter([field(1, job), field(2, sent or content)]), timeout=60))


def test_a_client_cannot_name_the_servers_files(opscope, server):
    inside = b"inside the model's folder"
    secret = opscope.folder / opscope.graph([("Neg", ["x"], "y")])
    assert b"SHA-256" in raw_job(server.address, {"model": "@m/g"}, sent=b"[]")
    for path in (str(secret), "../../g.json"):
        assert inside in raw_job(server.address, {"model": path})
        assert inside in raw_job(server.address, {"model": "@m/g", "params": path})
        assert inside in raw_job(server.address, {}, name=path.encode())
    naming = b'{"format":"opscope","version":1,"params":"../../../w.npy"}'
    assert inside in raw_job(server.address, {"model": "@m/g"}, content=naming)


def test_one_job_runs_at_a_time_and_the_queue_is_bounded(opscope):
    def start(*arguments):
        command = [BIN / "opscope", "run", *arguments, "--remote", server.address]
        return subprocess.Popen(command, cwd=opscope.folder, stderr=subprocess.PIPE, text=True)

    np.save(opscope.folder / "x.npy", np.ones(4, "float32"))
    with serving(opscope.folder, "--allow-native", "--queue", 1) as server:
        holder = start(*native(opscope, "hang"), "-i", "x.npy")
        job = opscope.folder / "cache/opscope-job/job.json"
        wait_until(lambda: '"run"' in subprocess.getoutput(f"cat {job}") and children_of(server))
        rivals = [start(CNN), start(CNN)]
        (refused,) = wait_until(lambda: [each for each in rivals if each.poll() is not None])
        assert "queue of 1 is full" in refused.communicate()[1]
        assert len(children_of(server)) == 1
        holder.terminate()  # Which also ends its job.
        assert (holder.communicate()[1], holder.returncode) == ("", -signal.SIGTERM)
        assert sorted(each.wait(60) for each in rivals) == [0, 3]


def test_ssh_starts_a_server_that_ends_with_the_command(opscope):
    address, settings = sshd(opscope.folder)
    environment = os.environ | settings
    (opscope.folder / "a b").symlink_to(BIN)
    program = f"{opscope.folder}/a b/opscope"
    done = opscope("run", CNN, "--remote", address + program, env=environment)
    assert done.stdout == opscope("run", CNN).stdout
    opscope(
        "time",
        *native(opscope, "one_millisecond"),
        "--remote",
        address + program,
        env=environment,
    )
    message = opscope.error("run", CNN, "--remote", f"{address}/none", env=environment, code=3)
    assert "cannot start a server" in message
    assert "/none" in message.partition("/none")[2]
    wait_until(lambda: subprocess.run(["pgrep", "-f", f"^{program}"]).returncode == 1)
    assert "expected ssh://" in opscope.error("run", CNN, "--remote", "ssh://-oProxyCommand=x")


def test_what_ssh_says_while_it_waits_is_shown(opscope):
    script = opscope.folder / "ssh.sh"
    script.write_text(
        "echo Touch your key >&2\nwhile [ ! -e touched ]; do sleep 0.1; done\n"
        "printf 'A new host key!\\r\\nVerification failed.\\r\\n' >&2\n"
    )
    with subprocess.Popen(
        [BIN / "opscope", "run", CNN, "--remote", "ssh://board"],
        cwd=opscope.folder,
        env=os.environ | {"OPSCOPE_SSH": f"sh {script}"},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        first = process.stderr.readline()
        (opscope.folder / "touched").touch()
        rest = process.stderr.read().splitlines()
    assert first == "opscope: warning: ssh: Touch your key\n"
    assert rest == [
        "opscope: warning: ssh: A new host key!",
        "opscope: error: cannot start a server at ssh://board: Verification failed.",
    ]


def test_a_worker_keeps_the_model_for_one_client_and_for_a_while(opscope, package):
    def worker_after(executor):
        executor.plan()
        (worker,) = children_of(server)
        return worker

    def maps_model(worker):
        return digest in Path(f"/proc/{worker}/maps").read_text()

    path = opscope.folder / with_weights(opscope, "m", np.ones(1 << 20, "float32"))
    digest = hashlib.sha256((opscope.folder / "m.safetensors").read_bytes()).hexdigest()
    with serving(opscope.folder) as server:
        ours, theirs = (package.RemoteExecutor(server.address, path) for _ in range(2))
        first = worker_after(ours)
        with pytest.raises(package.InvalidInputError):
            ours.get_tensor("none")
        assert worker_after(ours) == first
        assert maps_model(first)
        second = worker_after(theirs)
        assert second != first
        os.kill(second, signal.SIGKILL)
        status = Path(f"/proc/{second}/status")  # It has ended only once its other threads have.
        wait_until(lambda: all(x in status.read_text() for x in ("(zombie)", "Threads:\t1\n")))
        last = worker_after(theirs)
        server.kill()
        wait_until(lambda: "Z" in subprocess.getoutput(f"ps -o stat= {last} || echo Z"))
    with serving(opscope.folder, "--keep", 0.1) as server:
        executor = package.RemoteExecutor(server.address, path)
        wait_until(lambda: not children_of(server))
        executor.run()
        assert executor.get_output(0) == 1


@pytest.mark.parametrize("keep", [0, 600])
def test_any_series_of_changes_gives_what_it_gives_here(opscope, package, keep):
    constants = {"w": {"dtype": "float32", "shape": [2], "data": [10, 20]}}
    nodes = [("Mul", ["x", "w"], "a"), ("Neg", ["z"], "b"), ("Add", ["a", "b"], "c")]
    path = opscope.folder / opscope.graph(
        [*nodes, ("Abs", ["c"], "y")], {"x": [2], "z": [2]}, constants=constants
    )
    changes = [
        *(lambda it, v, name=name: it.set_tensor(name, v) for name in "abcx"),
        *(lambda it, v, name=name: it.set_input(name, v) for name in "xz"),
        lambda it, v: it.load_params({"w": v}),
        lambda it, v: it.clear_replacements(),
    ]
    random = np.random.default_rng(0)
    with serving(opscope.folder, "--keep", keep) as server:
        there = package.RemoteExecutor(server.address, path)
        both = there, package.DebugExecutor(package.Model.load(path))
        for choice in [4, 5, *random.integers(len(changes), size=40 if keep else 10)]:
            value = random.integers(-9, 9, 2).astype("float32")
            for executor in both:
                changes[choice](executor, value)
            if choice != 4:
                assert there.get_tensor("y").tolist() == both[1].get_tensor("y").tolist()
        with pytest.raises(package.InvalidInputError, match=r"\[3\]"):
            there.set_tensor("c", np.zeros(3, "float32"))
        there.set_tensor("c", np.float32([-1, 2]))
        there.run()
        assert there.get_output(0).tolist() == [1, 2]


def test_tvms_formats_come_from_there(opscope):
    model = (*native(opscope, "reverse"), "-i", "x=1,2,3,4")
    with serving(opscope.folder, "--allow-native") as server:
        sides = {"here": (), "there": ("--remote", server.address)}
        for verb in (["time"], ["profile", "--runs", 3]):
            here, there = (
                json.loads(opscope(*verb, *model, "--format", "tvm-json", *side).stdout)["calls"]
                for side in sides.values()
            )
            assert [call["Name"]["string"] for call in there] == ["add", "reverse"]
            assert [call.keys() for call in there] == [call.keys() for call in here]
        text = opscope("time", *model, "--format", "tvm-csv", *sides["there"]).stdout
        assert text.startswith("Argument Shapes,")
        for name, side in sides.items():
            opscope("dump", *model, "--format", "tvm", "-o", name, *side)
    for file in ("_tvmdbg_graph_dump.json", "output_tensors.params"):
        here, there = (opscope.folder / name / "_tvmdbg_device_CPU_0" / file for name in sides)
        assert there.read_bytes() == here.read_bytes()


def test_sensitivity_tuning_and_a_boards_dump_work_there(opscope, server):
    remote = ("--remote", server.address)
    for folder in ("samples", "board"):
        (opscope.folder / folder).mkdir()
    for seed in range(2):
        opscope("run", CNN, "--seed", seed, "--save-inputs", f"samples/{seed}.npz")
    for more in ([], ["--against", "fp16", "--by", "layer", "--data", "samples"]):
        ranking = ("diff", CNN, "--sensitivity", *more)
        assert opscope.json(*ranking, *remote) == opscope.json(*ranking)

    opscope("tune", CNN, "-o", "t.json", "--threads", 1)
    choices = opscope.json("tune", CNN, "-o", "t.json", "--threads", 2, *remote)["choices"]
    saved = json.loads((opscope.folder / "t.json").read_text())["choices"]
    assert sorted(each["threads"] for each in saved) == [1] * len(choices) + [2] * len(choices)

    graph = opscope.graph([("Neg", ["x"], "a"), ("Neg", ["a"], "b")])
    (opscope.folder / "board/layer00.txt").write_text("-1, -2")
    (opscope.folder / "board/layer01.txt").write_text("1, 3")
    report = opscope("diff", graph, "-i", "x=1,2", "--against", "board", *remote, code=1).stdout
    assert report == opscope("diff", graph, "-i", "x=1,2", "--against", "board", code=1).stdout


def test_the_remote_executor_mirrors_the_local_one(opscope, server):
    import opscope as api

    constants = {"w": {"dtype": "float32", "shape": [2], "data": [10, 20]}}
    nodes = [("Add", ["x", "w"], "h"), ("Neg", ["h"], "y")]
    path = opscope.folder / opscope.graph(nodes, {"x": ["n"]}, constants=constants)
    executor = api.RemoteExecutor(server.address, path, threads=1)
    assert executor.generate_inputs(dims={"n": 2}, seed=2**63 + 1)["x"].tolist() == (
        api.generate_inputs(api.Model.load(path), dims={"n": 2}, seed=2**63 + 1)["x"].tolist()
    )
    executor.set_input("x", np.array([1, 2], "float32"))
    with pytest.raises(api.InvalidInputError, match="call run"):
        executor.get_output(0)
    executor.run()
    assert executor.get_output("y").tolist() == [-11, -22]
    with pytest.raises(api.InvalidInputError, match="found 'W'"):
        executor.load_params({"W": np.zeros(2, "float32")})
    executor.load_params({"w": np.array([5, 5], "float32")})
    assert executor.get_tensor("h").tolist() == executor.get_node_output(0).tolist() == [6, 7]
    assert [step.name for step in executor.run_individual(node=1)] == ["y"]
    assert executor.diff(executor.beside(path)).first_divergence.node == "h"
    assert executor.diff({"h": np.array([6, 7], "float32")}).first_divergence is None
    server.kill()
    server.wait()
    with pytest.raises(api.SystemFailureError, match="connect"):
        executor.run()
    with serving(opscope.folder, listen=server.address):
        executor.run()
    assert executor.get_output(0).tolist() == [-6, -7]


def test_a_generation_and_state_work_there(opscope, server, package):
    llama = Llama()
    (opscope.folder / "model").mkdir()
    write_model(opscope, llama.model("builder"), name="model/m.onnx")
    (opscope.folder / "model/config.json").write_text('{"max_position_embeddings": 9}')
    np.savez(opscope.folder / "in.npz", input_ids=np.array([[4, 5, 6]]))
    model = ["model", "-i", "in.npz", "--remote", server.address, "--decode"]
    assert opscope.json("run", *model, 5)["tokens"] == [llama.generate([4, 5, 6], 5)]
    assert "the model has 9" in opscope.error("run", *model, 8)
    assert len(opscope.json("profile", *model, 3, "--runs", 1)["phases"][1]["tokens"]) == 2
    assert opscope.json("check", *model, 3)["tensors"][-1]["call"] == 2
    assert opscope.json("diff", *model, 3)["generation"]["equal_top_tokens"] == 1

    path = opscope.folder / opscope.graph([("Add", ["x", "total"], "y")], {"x": [2], "total": [2]})
    executor = package.RemoteExecutor(server.address, path, state={"total": "y"})
    executor.set_input("x", np.float32([1, 2]))
    executor.run()
    executor.run_calls(3)
    assert executor.get_output(0).tolist() == executor.get_tensor("y").tolist() == [4, 8]
    assert executor.check(calls=1).tensors[0].stats.max == 10
    executor.reset_state()
    executor.run()
    assert executor.get_output(0).tolist() == [1, 2]
