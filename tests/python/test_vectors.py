"""Test vectors from a spec, judged by LiteRT's reference kernels and by a C program."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from conftest import Command
from vector_tools import Case, compile_c, litert_output

PRODUCTS = ["conv", "depthwise_conv", "fully_connected"]
OPS = [*PRODUCTS, "average_pool", "max_pool", "add", "mul", "softmax"]
CONV = {"name": "c", "op": "conv", "shape": [1, 6, 5, 3], "out_channels": 4, "filter": [3, 3]}


def random_case(index):
    draw = random.Random(index)
    op = [*OPS, *PRODUCTS][index % 11]
    sizes = [draw.randint(1, 2), draw.randint(1, 9), draw.randint(1, 9), draw.randint(1, 7)]
    reach = draw.choice([0.05, 1, 9, 40])
    case = {
        "name": f"{op}_{index}",
        "op": op,
        "shape": sizes,
        "type": draw.choice(["int8", "int16"]),
    }
    case["input_range"] = [draw.choice([-1, -0.3, 0, 0.5]) * reach, reach]
    if op == "softmax":
        return case | {"shape": [sizes[1], draw.randint(1, 60)]}
    case["activation"] = draw.choice(["none", "none", "relu", "relu6"])
    if draw.random() < 0.25:
        case["clamp"] = [-100, 110] if case["type"] == "int8" else [-9999, 30000]
    if op in ("add", "mul"):
        return case | {"input2_range": [-draw.random(), 3 * draw.random()]}
    if op != "fully_connected":
        case |= {key: [draw.randint(1, 4), draw.randint(1, 3)] for key in ("filter", "stride")}
        case["padding"] = draw.choice(["same", "valid"])
        dilation = [draw.randint(1, 3), draw.randint(1, 2)] if op in PRODUCTS else [1, 1]
        case |= {"dilation": dilation} if op in PRODUCTS else {}
        for axis in (0, 1) if case["padding"] == "valid" else ():
            sizes[axis + 1] += (case["filter"][axis] - 1) * dilation[axis]
    if op in PRODUCTS:
        case["out_channels"] = draw.randint(1, 5) * (sizes[3] if op == "depthwise_conv" else 1)
        case |= {"bias": draw.random() < 0.7, "bias_range": [-reach, reach / 2]}
        case["per_channel"] = draw.random() < 0.7
        if case["type"] == "int8":
            case["weight_type"] = draw.choice(["int8", "int4"])
        elif op != "depthwise_conv":  # LiteRT's takes only 64 bits.
            case["bias_type"] = draw.choice(["int32", "int64"])
    if op == "conv" and draw.random() < 0.2:
        sizes[3] *= 2
        case |= {"groups": 2, "out_channels": case["out_channels"] * 2}
    return case


# Cases 501 and 666 need their ratio of scales worked out in float64.
INDICES = {*range(int(os.environ.get("OPSCOPE_VECTOR_CASES", "330"))), 501, 666}
CASES = [random_case(index) for index in sorted(INDICES)]


def generate(opscope, cases, *options, **more):
    (opscope.folder / "spec.json").write_text(json.dumps({"cases": cases, **more}))
    listed = opscope.json("vectors", "spec.json", "-o", "out", *options)["cases"]
    return [Case(opscope.folder / each["folder"]) for each in listed]


def refusal(opscope, cases, *options, **more):
    (opscope.folder / "spec.json").write_text(json.dumps({"cases": cases, **more}))
    before = snapshot(opscope)
    message = opscope.error("vectors", "spec.json", "-o", "out", *options)
    assert snapshot(opscope) == before
    return message


def snapshot(opscope):
    return {path.name: path.read_bytes() for path in opscope.folder.glob("out/*/*")}


def changed(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    cases = generate(Command(tmp_path_factory.mktemp("vectors")), CASES)
    return {case.name: case for case in cases}


@pytest.mark.parametrize("spec", CASES, ids=lambda spec: spec["name"])
def test_equals_litert(spec, generated):
    case = generated[spec["name"]]
    expected = np.clip(litert_output(spec, case), *spec.get("clamp", [None, None]))
    assert case.arrays["output_ref"].dtype == spec["type"]
    np.testing.assert_array_equal(case.arrays["output_ref"], expected.ravel())
    np.testing.assert_array_equal(case.arrays["output_ref"], case.tflite_output().ravel())
    if "filter" in spec:
        assert expected.shape[1:] == tuple(
            case.macros[k] for k in ("OUTPUT_H", "OUTPUT_W", "OUT_CH")
        )


def test_single_rounding_equals_literts_fully_connected(opscope):
    specs = [
        spec | {"rounding": "single", "clamp": None}
        for spec in CASES[:330]
        if spec["op"] == "fully_connected" and spec.get("bias_type") != "int64"
    ]
    assert len(specs) > 30
    for spec, case in zip(specs, generate(opscope, specs), strict=True):
        expected = litert_output(spec, case, dense_as_conv=False)
        np.testing.assert_array_equal(case.arrays["output_ref"], expected.ravel())
        np.testing.assert_array_equal(case.arrays["output_ref"], case.tflite_output().ravel())


def test_a_c_program_checks_the_headers(opscope):
    specs = CASES[:44] + [spec | {"rounding": "single"} for spec in CASES[44:88]]
    specs.append(
        CASES[1] | {"name": "narrow", "type": "int16", "bias_type": "int32", "clamp": None}
    )
    specs.append(CONV | {"type": "int16", "weight_type": "int4", "out_channels": 1})
    cases = generate(opscope, specs)
    source = "#include <stdio.h>\n"
    for spec, case in zip(specs, cases, strict=True):
        is_wide = (
            spec["op"] in PRODUCTS and spec["type"] == "int16" and spec.get("bias_type") != "int32"
        )
        macros = {
            "M(x)": f"{case.name.upper()}_##x",
            "A(x)": f"{case.name}_##x",
            "CHECK": f"check_{case.name}",
            "HOW": "kWide" if is_wide else "kOnce" if "rounding" in spec else "kTwice",
            "INT4": int(spec.get("weight_type") == "int4"),
            spec["op"].upper(): "",
        }
        source += f'#include "out/{case.name}/test_data.h"\n' * 2
        source += "".join(f"#define {name} {value}\n" for name, value in macros.items())
        source += f'#include "{Path(__file__).with_name("vector_kernels.c")}"\n'
        source += "".join(f"#undef {name.removesuffix('(x)')}\n" for name in macros)
    calls = "".join(f'printf("{case.name} %d\\n", check_{case.name}());\n' for case in cases)
    printed = compile_c(opscope.folder, source + f"int main(void) {{\n{calls}return 0;\n}}\n")
    assert printed.splitlines() == [f"{case.name} 0" for case in cases]


def test_calibration_follows_the_real_numbers(opscope):
    spec = {"name": "fc", "op": "fully_connected", "shape": [9, 40], "out_channels": 7}
    (case,) = generate(opscope, [spec | {"input_range": [-1, 3], "bias_range": [10, 11]}])
    x, w, b = (
        np.loadtxt(case.folder / f"{n}.txt", delimiter=",") for n in ("input", "kernel", "bias")
    )
    assert (case.folder / "kernel.txt").read_text().startswith("# 7,40\n")
    assert -1 <= x.min() < -0.9
    assert 2.9 < x.max() <= 3
    assert b.min() >= 10
    assert b.max() <= 11
    (scale,), zero = case.levels("input")
    assert scale == pytest.approx(np.ptp(x) / 255)
    assert zero == round(-128 - x.min() / scale)
    assert case.levels("weights")[0] == pytest.approx(np.abs(w).max() / 127)
    exact = x @ w.T + b
    real, level = case.real_output()
    assert level == pytest.approx((exact.max() - min(exact.min(), 0)) / 255)
    np.testing.assert_allclose(real, exact.ravel(), atol=2 * level)


def test_a_significand_that_rounds_up_to_a_power_of_two(opscope):
    spec = CONV | {
        "input_scale": (1 + 2**-23) / 32,
        "weight_scale": (1 - 2**-23) / 128,
        "output_scale": 0.125,
    }
    (case,) = generate(opscope, [spec])
    assert (case.macros["OUTPUT_MULTIPLIER"], case.macros["OUTPUT_SHIFT"]) == (2**30, -8)
    np.testing.assert_array_equal(case.arrays["output_ref"], litert_output(spec, case).ravel())


def test_the_callers_own_data_and_both_roundings(opscope):
    # 5/4 is 1, but 3/2 after rounding 5/2 first.
    np.save(opscope.folder / "w.npy", np.ones((1, 1)))
    spec = {
        "op": "fully_connected",
        "shape": [3, 1],
        "input": [[5], [-6], [127]],
        "out_channels": 1,
    }
    spec |= {
        "weights": "w.npy",
        "bias": False,
        "input_scale": 1,
        "weight_scale": 1,
        "output_scale": 4,
    }
    twice, once = generate(
        opscope, [spec | {"name": r, "rounding": r} for r in ("double", "single")]
    )
    assert twice.arrays["output_ref"].tolist() == [2, -2, 32]
    assert once.arrays["output_ref"].tolist() == [1, -1, 32]
    assert (
        "const int32_t single_biases[1] = {\n    0\n};"
        in (once.folder / "biases_data.h").read_text()
    )
    assert not list(once.folder.glob("*.txt"))


@pytest.mark.parametrize(
    "extreme",
    [
        {"weight_range": [-1e-12, 1e-12]},
        {"weight_range": [0, 0]},
        {"input_range": [0, 0], "bias": False},
        {"bias_range": [-900, -800], "activation": "relu6"},
        {"bias_range": [1e6, 2e6], "type": "int16", "bias_type": "int32"},
        {"bias_range": [1e6, 2e6], "type": "int16"},
    ],
    ids=str,
)
def test_extreme_ranges(opscope, extreme):
    (case,) = generate(opscope, [CONV | extreme])
    np.testing.assert_array_equal(
        case.arrays["output_ref"], litert_output(CONV | extreme, case).ravel()
    )


def test_the_odd_pixel_goes_to_the_bottom_and_right(opscope):
    (case,) = generate(opscope, [CONV | {"filter": [4, 3], "padding": "SAME"}])
    pads = {name: value for name, value in case.macros.items() if name.startswith("PAD")}
    assert pads == {"PAD_X": 1, "PAD_X_OFFSET": 0, "PAD_X_WITH_OFFSET": 1} | {
        "PAD_Y": 1,
        "PAD_Y_OFFSET": 1,
        "PAD_Y_WITH_OFFSET": 2,
    }


def test_families(opscope):
    template = CONV | {"name": "k${filter}_${type}", "shape": [1, 6, 6, "${depth}"]}
    grid = {"filter": [1, [2, 3]], "type": ["int8", "int16"], "depth": [2]}
    rows = [{"name": "one", "stride": 2}, {"name": "two", "bias": False}]
    cases = generate(
        opscope,
        [{"template": template, "substitutions": grid}, {"template": CONV, "substitutions": rows}],
    )
    assert [case.name for case in cases] == [
        "k1_int8",
        "k1_int16",
        "k2x3_int8",
        "k2x3_int16",
        "one",
        "two",
    ]
    assert [cases[3].macros[name] for name in ("FILTER_Y", "FILTER_X", "IN_CH")] == [2, 3, 2]
    assert cases[3].arrays["input"].dtype == np.int16
    assert cases[4].macros["STRIDE_X"] == 2
    assert not cases[5].arrays["biases"].any()
    assert [
        case.name
        for case in generate(
            opscope, [{"template": template, "substitutions": grid}], "--only", "*16"
        )
    ] == ["k1_int16", "k2x3_int16"]


def test_any_name_compiles(opscope):
    names = ["3x3", "a/../b c", "*/ ??/", "int", "Größe\n", "x" * 400, "__hidden"]
    cases = generate(opscope, [CONV | {"name": name} for name in names])
    assert {case.folder.parent for case in cases} == {opscope.folder / "out"}
    includes = "".join(f'#include "out/{case.name}/test_data.h"\n' for case in cases)
    assert (
        compile_c(opscope.folder, includes + "int main(void) { return CASE_3X3_OUT_CH - 4; }\n")
        == ""
    )
    version = opscope("--version").stdout.strip()
    assert all(version in path.read_text().splitlines()[0] for path in cases[0].folder.glob("*.h"))


def test_data_is_seeded_kept_and_renewed(opscope, tmp_path_factory):
    generate(opscope, [CONV])
    first = snapshot(opscope)
    for seed in (0, 1):
        other = Command(tmp_path_factory.mktemp("other"))
        generate(other, [CONV | {"name": "b"}, CONV], "--only", "c", seed=seed)
        assert (snapshot(other) == first) == (seed == 0)

    generate(opscope, [CONV | {"clamp": [-9, 9]}], seed=7)
    assert changed(first, snapshot(opscope)) == {
        "model.tflite",
        "config_data.h",
        "output_ref_data.h",
        "model.json",
        "outputs.npz",
    }
    for what, files in {
        "input": {"input"},
        "weights": {"kernel"},
        "biases": {"bias"},
        "all": {"input", "kernel", "bias"},
    }.items():
        before = snapshot(opscope)
        generate(opscope, [CONV], "--regenerate", what)
        assert {
            name[:-4] for name in changed(before, snapshot(opscope)) if name.endswith(".txt")
        } == files


def test_kept_data_may_be_edited(opscope):
    (case,) = generate(opscope, [CONV])
    kept = case.folder / "bias.txt"
    kept.write_text("# 4\r\n0.000e+00, +0, 0,\r\n\r\n-0\r\n", encoding="utf-16")
    assert generate(opscope, [CONV])[0].arrays["biases"].tolist() == [0] * 4
    for text, words in {
        "# 5\n1,2,3,4,5": "expected the shape [4], found [5]",
        "# 4\n1,2,3": "expected 4 values",
        "# 4\n1,2\n3,nan": "line 3",
        "1,2,3,4": "first",
    }.items():
        kept.write_text(text)
        message = refusal(opscope, [CONV | {"name": "new"}, CONV])
        assert "out/c/bias.txt" in message
        assert words in message
        assert "--regenerate biases" in message


def test_replaces_only_its_own_headers(opscope):
    (case,) = generate(opscope, [CONV])
    (case.folder / "my_data.h").write_text("mine")
    generate(opscope, [{"name": "c", "op": "softmax", "shape": CONV["shape"]}])
    assert {path.stem for path in case.folder.glob("*.h")} == {
        f"{name}_data" for name in ("config", "input", "output_ref", "test", "my")
    }
    (case.folder / "weights_data.h").write_text("mine")
    assert "weights_data.h' was not generated" in refusal(opscope, [CONV])


def test_run_dump_and_diff_take_the_model(opscope):
    for case in generate(opscope, CASES[:8]):
        given = [case.folder / "model.json", "-i", case.folder / "inputs.npz"]
        opscope("convert", given[0], "-o", "m.onnx")
        opscope("run", "m.onnx", *given[1:], "-o", "y.npz")
        opscope("dump", *given, "-o", "dump.npz")
        for name in ("y.npz", "dump.npz"):
            np.testing.assert_array_equal(
                np.load(opscope.folder / name)["output"].ravel(), case.arrays["output_ref"]
            )
        opscope("diff", *given, "--against", case.folder / "outputs.npz")
    wrong = np.load(case.folder / "outputs.npz")["output"]
    wrong[0, 0] ^= 1
    np.savez(opscope.folder / "wrong.npz", output=wrong)
    assert case.name in opscope("diff", *given, "--against", "wrong.npz", code=1).stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"strides": 2}, "did you mean 'stride'"),
        ({"op": "conv3d"}, "op: expected one of"),
        ({"op": "max_pool"}, "'out_channels' does not apply to max_pool"),
        ({"op": "depthwise_conv"}, "out_channels: expected a multiple of 3"),
        ({"shape": [6, 5, 3]}, "[batches, height, width, channels]"),
        ({"shape": [1, 9999, 9999, 9]}, "at most 16777216 elements"),
        ({"filter": [3, 6]}, "within the input's width of 5"),
        ({"stride": 0}, "stride: expected an integer from 1"),
        ({"groups": 2}, "a divisor of the input's 3 channels"),
        ({"bias_type": "int64"}, "a bias of 32 bits with int8"),
        ({"clamp": [5, 4]}, "clamp[1]"),
        ({"clamp": [-200, 4]}, "clamp[0]"),
        ({"input_range": [1, 0]}, "input_range"),
        ({"bias": [1, 2]}, "bias: data: expected 4 values"),
        ({"bias": [1, 2, 3, "NaN"]}, "found nan"),
        ({"weights": "absent.npy"}, "absent.npy"),
        ({"output_scale": 0}, "a scale above 0"),
        ({"output_zero_point": 3}, "'output_scale'"),
        ({"type": "int16", "input_scale": 1, "input_zero_point": 3}, "0 for int16"),
        (
            {
                "type": "int16",
                "bias_type": "int32",
                "shape": [1, 3, 3, 999],
                "input_range": [1, 2],
                "weight_range": [1, 2],
            },
            "fits in 32 bits",
        ),
    ],
    ids=str,
)
def test_a_bad_case_is_named(opscope, change, words):
    message = refusal(opscope, [CONV | {"name": "good"}, CONV | change])
    assert "spec.json: case 'c': " in message
    assert words in message


def test_a_bad_spec_is_explained(opscope):
    assert "in C is 'c'" in refusal(opscope, [CONV, CONV | {"name": "C!"}])
    assert "at least one case" in refusal(opscope, [])
    assert "version" in refusal(opscope, [CONV], version=2)
    assert "a value for 'k'" in refusal(
        opscope, [{"template": CONV | {"name": "${k}"}, "substitutions": [{}]}]
    )
    assert "matches 'z*'" in refusal(opscope, [CONV], "--only", "z*")
    assert "needs --node" in refusal(opscope, [CONV], "--type", "int16")
    assert "--node" in opscope.error("vectors", opscope.graph([("Relu", ["x"], "y")]), "-o", "out")


def test_an_unclosed_placeholder_is_named(opscope):
    family = {"template": {"name": "${op"}, "substitutions": {"op": ["add"]}}
    (opscope.folder / "s.json").write_text(json.dumps({"cases": [family]}))
    assert "expected a } to close" in opscope.error("vectors", "s.json", "-o", "out")
