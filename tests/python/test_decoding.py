"""Generation, on a tiny seeded decoder."""

import json

import numpy as np
import onnx
import pytest
from decoders import Graph, Llama
from onnx_text import theirs, write_model

PROMPT = [5, 900, 17, 64, 333]
FORMS = ["builder", "export", "heads", "attention", "merged"]


def save(opscope, llama, form="builder", name="m.onnx", prompts=(PROMPT,), **more):
    write_model(opscope, llama.model(form), name=name)
    np.savez(opscope.folder / "in.npz", input_ids=np.array(prompts), **more)
    return name, "-i", "in.npz"


def found(opscope, *arguments):
    return json.loads(opscope(*arguments, "--format", "json", code=1).stdout)


@pytest.mark.parametrize("form", FORMS)
def test_64_tokens_are_those_of_numpy_and_take_two_plans(opscope, form):
    llama = Llama()
    done = opscope(
        "run",
        *save(opscope, llama, form),
        "--decode",
        64,
        "--format",
        "json",
        "--log-level",
        "info",
    )
    expected = llama.generate(PROMPT, 64)
    assert len(set(expected)) > 10
    assert json.loads(done.stdout) == {"tokens": [expected]}
    assert done.stderr.count("planned stage") == 2
    assert "warning" not in done.stderr


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_each_row_of_a_padded_batch_gets_its_own_tokens(opscope, form, side):
    llama, rows = Llama(), [PROMPT, PROMPT[3:], PROMPT[1:]]

    def padded(row):
        return [0] * (5 - len(row)) + row if side == "left" else row + [0] * (5 - len(row))

    mask = np.array([padded([1] * len(row)) for row in rows])
    model = save(opscope, llama, form, prompts=list(map(padded, rows)), attention_mask=mask)
    assert opscope.json("run", *model, "--decode", 20)["tokens"] == [
        llama.generate(row, 20) for row in rows
    ]


@pytest.mark.parametrize(
    ("llama", "form"),
    [
        (Llama(bits=4), "builder"),
        (Llama(bits=8), "export"),
        (Llama(heads=7, kv_heads=1, size=20, inner=75, vocabulary=901), "builder"),
        (Llama(heads=3, kv_heads=3, size=24), "export"),
    ],
)
@pytest.mark.parametrize(
    "options", [["--threads", 1], ["--threads", 3], ["--no-fuse"], ["--kernels", "reference"]]
)
def test_other_widths_weights_and_options(opscope, llama, form, options):
    tokens = opscope.json("run", *save(opscope, llama, form), "--decode", 12, *options)["tokens"]
    assert tokens == [llama.generate(PROMPT, 12)]


@pytest.mark.parametrize("form", ["builder", "export", "heads"])
def test_float16_is_near_float64(opscope, form):
    llama = Llama(dtype=np.float16)
    model = save(opscope, llama, form)
    done = opscope("run", *model, "--decode", 6)
    tokens = list(map(int, done.stdout.split()))
    opscope("dump", *model, "--decode", 6, "--only", "logits", "-o", "d.npz")
    logits = np.load(opscope.folder / "d.npz")["logits@5"]
    assert "warning" not in done.stderr
    assert logits.dtype == np.float16
    np.testing.assert_allclose(logits[0, 0], llama.logits(PROMPT + tokens[:5])[-1], atol=0.15)


@pytest.mark.parametrize("form", ["builder", "export", "attention"])
@pytest.mark.parametrize("bits", [0, 4])
def test_a_dump_has_the_bits_of_the_generation_in_place(opscope, form, bits):
    """Each token is made to depend on the last bits of its logits, so that any other would show."""
    model = Llama(bits=bits, level=4).model(form)
    g = Graph()
    g.scope, model.graph.node[-1].output[0] = "/chaos", "calm"
    g.weights = [None] * len(model.graph.initializer)
    g.Sin(g.Mul("calm", np.float32(3e7)), outputs=["logits"])
    model.graph.node.extend(g.nodes)
    model.graph.initializer.extend(filter(None, g.weights))
    write_model(opscope, model)
    options = ["m.onnx", "--shape", "input_ids=2x37", "--decode", 60, "--threads", 2]
    tokens = opscope.json("run", *options)["tokens"]
    opscope("dump", *options, "--only", "logits", "-o", "d.npz")
    dump = np.load(opscope.folder / "d.npz")
    assert dump["logits@0"].shape == (2, 1, 1040)
    assert (
        np.stack([dump[f"logits@{call}"][:, 0].argmax(-1) for call in range(60)], 1).tolist()
        == tokens
    )


def test_a_given_past_is_continued(opscope):
    llama = Llama()
    save(opscope, llama, "export")
    feed = {
        "input_ids": np.array([PROMPT[:3]]),
        "attention_mask": np.ones((1, 3), np.int64),
        "position_ids": np.arange(3)[None],
    }
    feed |= {
        f"past_key_values.{i}.{kind}": np.zeros((1, 2, 0, 16), np.float32)
        for i in (0, 1)
        for kind in ("key", "value")
    }
    past = {
        key.replace("present", "past_key_values"): value
        for key, value in theirs(opscope, feed).items()
        if key != "logits"
    }
    for form in ("export", "builder", "merged"):
        model = save(opscope, llama, form, prompts=[PROMPT[3:]], **past)
        assert opscope.json("run", *model, "--decode", 9)["tokens"] == [llama.generate(PROMPT, 9)]


def test_generated_positions_follow_the_past(opscope):
    save(opscope, Llama(), "heads")
    opscope(
        "run", "m.onnx", "--shape", "input_ids=2x3", "--dim", "past=50", "--save-inputs", "used.npz"
    )
    used = np.load(opscope.folder / "used.npz")
    assert used["position_ids"].tolist() == [[50, 51, 52]] * 2
    assert used["attention_mask"].shape == (2, 53)
    assert used["past_key_values.1.key"].shape == (2, 2, 50, 16)


def test_an_unfused_cache_says_why_it_is_planned_again(opscope):
    done = opscope(
        "run", *save(opscope, Llama(), "export"), "--decode", 3, "--disable-fusion", "attention"
    )
    assert "each token gets a plan of its own" in done.stderr
    assert "no fused attention" in done.stderr


def test_a_folder_stands_for_its_model(opscope):
    llama = Llama()
    model = llama.model("builder")
    for node in model.graph.node:
        node.input[:] = [each.replace("past_key_values", "kv_in") for each in node.input]
    for each in model.graph.input:
        each.name = each.name.replace("past_key_values", "kv_in")
    _, *prompt = save(opscope, llama)
    for folder in ("built", "hub/onnx"):
        (opscope.folder / folder).mkdir(parents=True)
    onnx.save(model, opscope.folder / "built/net.onnx")
    onnx.save(llama.model("export"), opscope.folder / "hub/onnx/model.onnx")
    names = {"inputs": {f"past_{kind}_names": f"kv_in.%d.{kind}" for kind in ("key", "value")}}
    names["outputs"] = {f"present_{kind}_names": f"present.%d.{kind}" for kind in ("key", "value")}
    config = {"model": {"context_length": 20, "decoder": {"filename": "net.onnx", **names}}}
    (opscope.folder / "built/genai_config.json").write_text(
        json.dumps(config), encoding="utf-8-sig"
    )
    (opscope.folder / "hub/config.json").write_text('{"max_position_embeddings": 20}')
    for folder in ("built", "hub"):
        assert opscope.json("run", folder, *prompt, "--decode", 16)["tokens"] == [
            llama.generate(PROMPT, 16)
        ]
        assert "needs 21 positions, and the model has 20" in opscope.error(
            "run", folder, *prompt, "--decode", 17
        )
    (opscope.folder / "hub/onnx/other.onnx").touch()
    assert "'hub/onnx/model.onnx', 'hub/onnx/other.onnx'" in opscope.error("run", "hub")


def test_refusals(opscope):
    model = save(opscope, Llama())
    assert "a prompt of 129 tokens needs 129 positions, and the model has 128" in opscope.error(
        "run", "m.onnx", "--shape", "input_ids=1x129", "--decode", 2
    )
    assert "give -i input_ids=FILE or --shape input_ids=1x128" in opscope.error(
        "run", "m.onnx", "--decode", 2
    )
    assert "found both" in opscope.error("run", *model, "--decode", 2, "--calls", 2)
    for shape, words in (
        ((1, 3, 4, 16), "[1,3,4,16]"),
        ((1, 2, 4, 8), "[1,2,4,8]"),
        ((2, 2, 4, 16), "[2,2,4,16]"),
    ):
        np.save(opscope.folder / "past.npy", np.zeros(shape, np.float32))
        message = opscope.error(
            "run", *model, "-i", "past_key_values.0.key=past.npy", "--decode", 2
        )
        assert words in message
        assert "past_key_values.0.key" in message
    np.save(opscope.folder / "mask.npy", np.ones((1, 7), np.int64))
    assert "expected the shape [1,5]" in opscope.error(
        "run", *model, "-i", "attention_mask=mask.npy", "--decode", 2
    )
    assert "has no state to decode with" in opscope.error(
        "run", opscope.graph([("Relu", ["x"], "y")]), "--decode", 2
    )


def test_bench_profile_and_time_have_the_two_phases(opscope):
    model = [*save(opscope, Llama(bits=4), "export"), "--decode", 9]
    bench = opscope.json("bench", *model, "--runs", 3)
    assert len(bench["samples_us"]) == 3
    assert bench["prefill_tokens_per_s"] == pytest.approx(5e6 / bench["first_token_us"])
    assert bench["decode_tokens_per_s"] > 0
    assert "Decode " in opscope("bench", *model, "--runs", 1).stdout

    opscope("profile", *model, "--runs", 2, "-o", "p.json")
    prefill, decode = json.loads((opscope.folder / "p.json").read_text())["phases"]
    assert (prefill["name"], decode["name"], decode["run"]["runs"]) == ("prefill", "decode", 16)
    assert [token["context"] for token in decode["tokens"]] == list(range(6, 14))
    steps = {step["name"]: step for step in decode["steps"]}
    assert steps["/model/layers.1/q/MatMul_Q"]["ops"] == ["MatMulNBits"] * 3
    assert steps["/model/layers.1/gate/MatMul_Q"]["ops"].count("MatMulNBits") == 2
    assert not any(step["op"] in ("Copy", "Expand", "Reshape") for step in steps.values())
    attention = next(step for step in steps.values() if step["op"] == "Attention")
    assert attention["inputs"][1]["shape"] == [1, 2, 1, 10, 16]  # In the middle of the generation.
    assert next(
        step for step in prefill["steps"] if "lm_head" in step["name"] and step["flops"] > 1000
    )["outputs"][0]["shape"] == [1, 1, 1040]
    grouped = opscope.json("report", "p.json", "--group-by", "module")["phases"][1]["steps"]
    assert next(step for step in grouped if step["name"] == "model.layers.*.down")["calls"] == 2
    assert "decode:/lm_head/MatMul_Q," in opscope("report", "p.json", "--format", "csv").stdout
    assert all(
        step["verdict"] == "same" for step in opscope.json("compare", "p.json", "p.json")["steps"]
    )

    timed = opscope.json("time", *model, "--number", 2, "--repeat", 2)["phases"]
    assert [[step["name"] for step in phase["steps"]] for phase in timed] == [
        [step["name"] for step in phase["steps"]] for phase in (prefill, decode)
    ]


@pytest.mark.parametrize("form", ["builder", "export"])
def test_check_names_an_overflow_at_token_40(opscope, form):
    llama = Llama()
    llama.cos[len(PROMPT) + 39] = 3e38
    report = found(opscope, "check", *save(opscope, llama, form), "--decode", 64)
    first = report["first_nonfinite"]
    assert first["call"] == 40
    assert first["node"].startswith(
        "/model/layers.0/" + ("attn/GQA" if form == "builder" else "Rotary")
    )
    assert {row["call"] for row in report["tensors"]} == set(range(41))
    assert (
        " in call 40" in opscope("check", "m.onnx", "-i", "in.npz", "--decode", 64, code=1).stdout
    )
    opscope("check", "m.onnx", "-i", "in.npz", "--decode", 40)


def test_check_names_a_norm_whose_squares_overflow_unseen(opscope):
    llama = Llama()
    llama.w[1]["o"] *= 1e22
    first = found(opscope, "check", *save(opscope, llama), "--decode", 3)["first_inf"]
    assert (first["node"], first["fate"], first["call"]) == (
        "/model/layers.1/first/Norm",
        "hidden",
        0,
    )


@pytest.mark.parametrize("against", ["good.onnx", "dump", "dump.npz"])
@pytest.mark.parametrize("fault", ["weight", "position"])
def test_diff_names_a_planted_fault_and_its_call(opscope, against, fault):
    options = {"bits": 4, "level": 4} if against == "good.onnx" else {}
    good = [*save(opscope, Llama(**options), name="good.onnx"), "--decode", 10]
    if against != "good.onnx":
        opscope("dump", *good, "-o", against)
    opscope("diff", *good, "--against", against)
    llama = Llama(**options)
    if fault == "weight":
        llama.w[1]["down"][:, 3] *= 1.05
    else:
        llama.sin[len(PROMPT) + 6] *= -1
    first = found(opscope, "diff", *save(opscope, llama), "--decode", 10, "--against", against)[
        "first_divergence"
    ]
    assert first["call"] == (0 if fault == "weight" else 7)
    assert first["node"].startswith(
        "/model/layers.1/down" if fault == "weight" else "/model/layers.0/attn"
    )


@pytest.mark.parametrize("form", ["builder", "merged"])
@pytest.mark.parametrize("llama", [Llama(), Llama(bits=4, level=4), Llama(dtype=np.float16)])
def test_diff_is_quiet_against_the_reference_kernels(opscope, form, llama):
    assert (
        opscope.json("diff", *save(opscope, llama, form), "--decode", 4)["first_divergence"] is None
    )


def test_diff_against_the_float_original(opscope):
    original, quantized = Llama(), Llama(bits=4)
    for llama in (original, quantized):  # An outlier on an input of 0 costs its block most levels.
        llama.w[1]["gate"][:, 0] *= 1e-6
        llama.w[1]["down"][0] = 2.5
    save(opscope, original, name="float.onnx")
    model = [*save(opscope, quantized), "--decode", 12, "--against", "float.onnx"]
    report = found(opscope, "diff", *model)
    assert report["worst_layers"][0]["node"] == "/model/layers.1/down/MatMul_Q"

    tokens = quantized.generate(PROMPT, 12)
    ours, exact = (llama.logits(PROMPT + tokens[:-1])[4:] for llama in (quantized, original))
    log_ours, log_exact = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (ours, exact))
    equal = exact.argmax(-1) == tokens
    generation = report["generation"]
    assert generation["tokens"] == [tokens]
    assert generation["kl_divergence"] == pytest.approx(
        (np.exp(log_exact) * (log_exact - log_ours)).sum(-1).mean(), rel=1e-3
    )
    assert generation["equal_top_tokens"] == pytest.approx(equal.mean())
    assert generation["first_different_token"] == np.flatnonzero(~equal)[0]
    text = opscope("diff", *model, code=1).stdout
    assert "KL divergence" in text
    assert "Hurt most by quantized weights" in text


def test_a_dump_has_each_tensor_with_its_call(opscope):
    llama = Llama()
    manifest = opscope.json(
        "dump", *save(opscope, llama), "--decode", 3, "--only", "present.0.key", "-o", "d"
    )
    assert [(each["call"], each["shape"]) for each in manifest["tensors"]] == [
        (call, [1, 2, 5 + call, 16]) for call in range(3)
    ]
    assert len({each["file"] for each in manifest["tensors"]}) == 3


def test_every_node_agrees_with_onnx_runtime_on_its_own_inputs(opscope):
    model = write_model(opscope, Llama(bits=4, level=4).model("builder"))
    opscope(
        "dump",
        "m.onnx",
        "--shape",
        "input_ids=1x9",
        "--decode",
        2,
        "-o",
        "d.npz",
        "--save-inputs",
        "in.npz",
    )
    dump = np.load(opscope.folder / "d.npz")
    known = {key.removesuffix("@1"): dump[key] for key in dump if key.endswith("@1")}
    known |= {
        key.removesuffix("@0").replace("present", "past_key_values"): dump[key]
        for key in dump
        if key.endswith("@0") and "present" in key
    }
    known |= {
        "input_ids": dump["logits@0"].argmax(-1),
        "attention_mask": np.ones((1, 10), np.int64),
        "/table/out": dump["/table/out@0"],
    }
    weights = {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        g = Graph()
        g.nodes, g.weights = [node], [weights[each] for each in set(node.input) & set(weights)]
        feed = {each: known[each] for each in node.input if each in known}
        outputs = {each: (known[each].dtype, None) for each in node.output if each}
        write_model(
            opscope,
            g.model({key: (value.dtype, value.shape) for key, value in feed.items()}, outputs),
            name="node.onnx",
        )
        # Where a CPU has no kernel for 8-bit activations, either side may keep floats.
        tolerance = 3e-2 if node.op_type == "MatMulNBits" else 1e-5
        for name, value in theirs(opscope, feed, "node.onnx").items():
            np.testing.assert_allclose(
                known[name], value, atol=tolerance * np.abs(value).max(), err_msg=name
            )
