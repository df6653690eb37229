"""State that is carried from one call to the next."""

import json

import numpy as np
import pytest
from decoders import Graph, Llama
from onnx_text import theirs, write_model

SUM = """g (float[2] x, float[2] total) => (float[2] next) {
  grown = Add(total, x)
  next = Mul(grown, x)
}"""


def test_a_streaming_lstm_matches_one_over_the_whole_sequence(opscope):
    random, g = np.random.default_rng(0), Graph()
    w, r = (random.standard_normal((1, 32, size), np.float32) / 2 for size in (3, 8))
    g.LSTM("x", w, r, "", "", "h_in", "c_in", hidden_size=8, outputs=["y", "h_out", "c_out"])
    state = (np.float32, [1, "batch", 8])
    inputs = {"x": (np.float32, ["steps", "batch", 3]), "h_in": state, "c_in": state}
    write_model(opscope, g.model(inputs, {"y": (np.float32, None), "h_out": state, "c_out": state}))
    x, start = random.standard_normal((2, 4, 3), np.float32), np.full((1, 4, 8), 0.5, np.float32)
    for given in ({}, {"c_in": start}):
        np.savez(opscope.folder / "in.npz", x=x, **given)
        opscope(
            "run", "m.onnx", "-i", "in.npz", "--state", "*_in=*_out", "--calls", 5, "-o", "out.npz"
        )
        whole = theirs(
            opscope, {"x": np.tile(x, (5, 1, 1)), "h_in": 0 * start, "c_in": 0 * start} | given
        )
        np.testing.assert_allclose(
            np.load(opscope.folder / "out.npz")["y"], whole["y"][-2:], atol=1e-5
        )
    series = [
        "m.onnx",
        "-i",
        "in.npz",
        "--state",
        "h_in=h_out",
        "--state",
        "c_in=c_out",
        "--calls",
        3,
    ]
    assert opscope.json("bench", *series, "--runs", 2)["calls"] == 3
    assert opscope.json("profile", *series, "--runs", 2)["run"]["runs"] == 6
    assert [step["op"] for step in opscope.json("time", *series)["steps"]].count("LSTM") == 1
    assert [row["call"] for row in opscope.json("diff", *series)["tensors"]] == [0] * 3 + [
        1
    ] * 3 + [2] * 3


def test_a_symbolic_length_starts_empty(opscope):
    write_model(
        opscope,
        "g (float[1,2] x, float[n,2] seen) => (float[m,2] all) { all = Concat<axis=0>(seen, x) }",
    )
    assert opscope.json("run", "m.onnx", "--state", "seen=all", "--calls", 3)["outputs"][0][
        "shape"
    ] == [3, 2]


def test_check_names_the_call_that_overflows(opscope):
    write_model(opscope, SUM)
    np.savez(opscope.folder / "in.npz", x=np.float32([1, 1e10]))
    done = opscope(
        "check",
        "m.onnx",
        "-i",
        "in.npz",
        "--state",
        "total=next",
        "--calls",
        9,
        "--format",
        "json",
        code=1,
    )
    first = json.loads(done.stdout)["first_inf"]
    assert (first["tensor"], first["call"]) == ("next", 2)


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ("total", "expected the form"),
        ("totl=next", "inputs ('x', 'total'), found 'totl'"),
        ("total=nxt", "outputs ('next', 'count', 'longer'), found 'nxt'"),
        ("t*=next", "one * on each side"),
        ("total=count", "expected an output of float32"),
        ("total=longer", "call 0: output 'longer' cannot be the next state"),
    ],
)
def test_a_wrong_pair_is_refused(opscope, pair, words):
    write_model(
        opscope,
        """g (float[2] x, float[2] total) => (float[2] next, int64[1] count, float[4] longer) {
             next = Add(total, x) count = Shape(x) longer = Concat<axis=0>(total, x) }""",
    )
    assert words in opscope.error("run", "m.onnx", "--state", pair, "--calls", 2)


def test_only_a_run_moves_the_state_on(opscope, package):
    write_model(opscope, SUM)
    executor = package.DebugExecutor(
        package.Model.load(opscope.folder / "m.onnx"), state={"total": "next"}
    )
    executor.set_input("x", np.float32([1, 2]))
    assert executor.get_tensor("grown").tolist() == [1, 2]
    executor.run()
    assert executor.get_tensor("grown").tolist() == [1, 2]
    assert executor.get_input("total").tolist() == [1, 4]
    executor.run_individual(number=2, repeat=1)
    executor.run_individual(number=2, repeat=1, calls=3)
    executor.bench(runs=1, calls=4)
    executor.profile(runs=1)
    executor.execute_node(0)
    seen = []
    executor.capture(seen.append, only=["next"], calls=2)
    assert [(each.call, each.value.tolist()) for each in seen] == [(0, [2, 12]), (1, [3, 28])]
    executor.run_calls(2)
    assert executor.get_output(0).tolist() == [3, 28]
    executor.set_input("x", np.float32([1, 1]))
    assert executor.get_tensor("grown").tolist() == [4, 29]
    executor.reset_state()
    executor.run()
    assert executor.get_output(0).tolist() == [1, 1]


def test_python_decodes_and_keeps_its_inputs(opscope, package):
    llama = Llama()
    write_model(opscope, llama.model("builder"))
    executor = package.DebugExecutor(package.Model.load(opscope.folder / "m.onnx"))
    with pytest.raises(package.InvalidInputError, match="expected a value for input 'input_ids'"):
        executor.decode(3)
    executor.set_input("input_ids", np.array([[7, 8, 9]]))
    for _ in range(2):
        assert executor.decode(10).tolist() == [llama.generate([7, 8, 9], 10)]
    profile = executor.profile(runs=1, decode=4)
    assert [phase.name for phase in profile.phases] == ["prefill", "decode"]
    assert [token.context for token in profile.phases[1].tokens] == [4, 5, 6]
    assert package.Profile.from_json(profile.to_json()).to_json() == profile.to_json()
    assert executor.diff_reference_kernels(decode=3).generation.equal_top_tokens == 1
    assert not executor.check(decode=3).found


def test_an_encoders_keys_are_kept_from_the_first_call(opscope):
    """As Optimum merges an encoder-decoder: later calls give those outputs empty."""
    table = np.random.default_rng(1).standard_normal((9, 9), np.float32)

    def branch(name, has_past):
        g = Graph()
        g.scope = name
        new = g.Gather(table, "input_ids")
        own = g.Concat("past_key_values.0.decoder.key", new, axis=1) if has_past else new
        keys = "past_key_values.0.encoder.key" if has_past else g.Neg("encoder_hidden_states")
        logits = g.Add(g.ReduceSum(own, [1]), g.ReduceSum(keys, [1]))
        results = [
            g.Sin(logits),
            own,
            g.Identity(np.zeros((0, 1, 9), np.float32)) if has_past else keys,
        ]
        return g.graph({}, dict.fromkeys(results, (np.float32, None)), name)

    names = ["logits", "present.0.decoder.key", "present.0.encoder.key"]
    g = Graph()
    g.If(
        "use_cache_branch",
        outputs=names,
        then_branch=branch("a", True),
        else_branch=branch("b", False),
    )
    inputs = {
        "input_ids": (np.int64, ["b", "t"]),
        "encoder_hidden_states": (np.float32, ["b", "source", 9]),
        "use_cache_branch": (np.bool_, [1]),
    }
    inputs |= {
        f"past_key_values.0.{side}.key": (np.float32, ["b", f"{side}_past", 9])
        for side in ("decoder", "encoder")
    }
    write_model(opscope, g.model(inputs, dict.fromkeys(names, (np.float32, None))))
    states = np.random.default_rng(2).standard_normal((1, 4, 9), np.float32)
    np.savez(opscope.folder / "in.npz", input_ids=np.array([[0]]), encoder_hidden_states=states)
    tokens = [0]
    for _ in range(8):
        tokens.append(int(np.sin(table[tokens].sum(0) - states[0].sum(0)).argmax()))
    assert opscope.json("run", "m.onnx", "-i", "in.npz", "--decode", 8)["tokens"] == [tokens[1:]]
