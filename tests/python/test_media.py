"""Images, sounds and literals as inputs. Pillow and Python's wave module are the judges."""

import wave

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (30, 44, 3), np.uint8)
LEVELS = RANDOM.integers(-32768, 32768, (50, 2), np.int16)


def echo(opscope, declared):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({declared} x) => ({declared} y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = Identity(x) }"), opscope.folder / "m.onnx")
    return "m.onnx"


def given(opscope, declared, *options):
    """The tensor that the model gets, and what the command says of it."""
    done = opscope("run", echo(opscope, declared), "-i", *options, "-o", "y.npy")
    return np.load(opscope.folder / "y.npy"), done.stderr


def refusal(opscope, declared, *options):
    done = opscope("run", echo(opscope, declared), "-i", *options, code=2)
    return done.stderr.splitlines()[-1]


def save_sound(opscope, levels, width=2):
    with wave.open(str(opscope.folder / "a.wav"), "wb") as file:
        file.setparams((levels.shape[1], width, 8000, 0, "NONE", ""))
        file.writeframes(levels.tobytes())
    return "a.wav"


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("a.png", mode, {}) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")),
        ("a.jpg", "RGB", {}),
        ("a.jpg", "L", {}),
        ("a.JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("named wrongly.jpg", "RGB", {"format": "png"}),
    ],
)
def test_an_image_has_pillows_pixels(opscope, name, mode, options):
    Image.fromarray(PIXELS).convert(mode).save(opscope.folder / name, **options)
    expected = np.asarray(Image.open(opscope.folder / name).convert("RGB"))
    np.testing.assert_array_equal(given(opscope, "uint8[n,h,w,3]", name)[0], expected[None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(opscope, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(PIXELS).save(opscope.folder / "a.jpg", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(opscope.folder / "a.jpg"))
    np.testing.assert_array_equal(given(opscope, "uint8[h,w,3]", "x=a.jpg")[0], expected)


@pytest.mark.parametrize(
    ("declared", "options", "box", "size", "words"),
    [
        ("float[n,3,16,16]", [], (0, 44), (16, 16), "stretched to 16x16 (see --image-fit)"),
        ("float[1,3,16,16]", ["--image-fit", "crop"], (7, 37), (16, 16), "the middle 30x30"),
        ("float[1,3,h,w]", ["--image-size", "60x88"], (0, 44), (88, 60), "resized to 60x88"),
        ("float[1,3,15,w]", [], (0, 44), (22, 15), "resized to 15x22"),
    ],
)
def test_resizing_and_normalising(opscope, declared, options, box, size, words):
    Image.fromarray(PIXELS).save(opscope.folder / "a.png")
    terms = ["--image-mean", "0.4,0.5,0.6", "--image-std", "0.25", "--image-bgr"]
    found, said = given(opscope, declared, "a.png", *options, *terms)
    planes = [
        Image.fromarray(np.float32(PIXELS[:, box[0] : box[1], c])).resize(size, Image.BILINEAR)
        for c in (2, 1, 0)
    ]
    expected = (np.array(planes) / 255 - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / 0.25
    np.testing.assert_allclose(found, expected[None], atol=1e-4)
    assert words in said


def test_grey_and_signed_inputs(opscope):
    Image.fromarray(PIXELS).save(opscope.folder / "a.png")
    found = given(opscope, "int8[1,h,w,1]", "a.png", "--image-mean", 128)[0]
    expected = np.int16(Image.fromarray(PIXELS).convert("L")) - 128
    np.testing.assert_allclose(found[0, ..., 0], expected, atol=1)


@pytest.mark.parametrize(
    ("declared", "options", "words"),
    [
        ("float[n,c,h,w]", ["a.png"], "give --image-layout"),
        ("float[1,784]", ["a.png"], "expected 3 axes or more"),
        ("float[1,3,h,w]", ["a.png", "--image-mean", "123,117,104"], "give --image-scale"),
        ("float[1,3,h,w]", ["a.png", "--image-std", "0,5"], "--image-std: expected one number or"),
        ("int8[1,3,h,w]", ["a.png"], "--image-mean 128"),
        ("float[1,3,h,w]", ["z=a.png"], "inputs ('x'), found 'z'"),
        ("float[1,3,h,w]", ["cut.png"], "cut.png: cannot decode this PNG"),
        ("float[1,3,h,w]", ["cut.jpg"], "cut.jpg: cannot decode this JPEG"),
        ("float[1,n]", ["a.wav"], "give --audio-channel"),
        ("float[1,n]", ["a.wav", "--audio-channel", 2], "expected mean, or 0 to 1"),
        ("float[2,n]", ["a.wav", "--sample-rate", 16000], "expected 16000 Hz, found 8000"),
        ("float[2,49]", ["a.wav"], "found float32[2,50]"),
        ("int64[n]", ["x=1.5"], "expected int64, found 1.5"),
        ("uint8[n]", ["x=1,256"], "expected uint8, found 256"),
        ("float[n,m]", ["x=[[1,2],[3]]"], "in the shape [2,2], found [3]"),
        ("float[1]", ["x=1,5"], "found float32[2]"),
        ("float[1]", ["x=missing.npy"], "missing.npy"),
        ("float[n]", ["x=1", "-o", "b.wav"], "expected --sample-rate"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(opscope, declared, options, words):
    save_sound(opscope, LEVELS)
    for kind in ("png", "jpg"):
        Image.fromarray(PIXELS).save(opscope.folder / f"a.{kind}")
        whole = (opscope.folder / f"a.{kind}").read_bytes()
        (opscope.folder / f"cut.{kind}").write_bytes(whole[:-300])
    assert words in refusal(opscope, declared, *options)


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("float[b,2,n]", [], LEVELS.T[None] / 32768),
        ("int16[n,2]", [], LEVELS),
        ("float[b,n]", ["--audio-channel", 1], LEVELS[None, :, 1] / 32768),
        ("float[1,n,1]", ["--audio-channel", "mean"], LEVELS.mean(1)[None, :, None] / 32768),
    ],
)
def test_a_sound_takes_the_inputs_shape(opscope, declared, options, expected):
    found, said = given(opscope, declared, save_sound(opscope, LEVELS), *options)
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found, expected)
    assert "50 samples at 8000 Hz" in said


@pytest.mark.parametrize("declared", ["float[1,2,n]", "int16[n,2]"])
def test_a_sound_comes_out_as_it_went_in(opscope, declared):
    opscope("run", echo(opscope, declared), "-i", save_sound(opscope, LEVELS), "-o", "b.wav")
    with wave.open(str(opscope.folder / "b.wav")) as file:
        assert (file.getframerate(), file.getnchannels()) == (8000, 2)
        assert file.readframes(99) == LEVELS.tobytes()


def test_clipping_is_told(opscope):
    model = echo(opscope, "float[n]")
    done = opscope("run", model, "-i", "x=0.5,-3,2", "-o", "b.wav", "--sample-rate", 100)
    with wave.open(str(opscope.folder / "b.wav")) as file:
        assert np.frombuffer(file.readframes(9), np.int16).tolist() == [16384, -32768, 32767]
    assert "2 samples clipped" in done.stderr


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        ("float[1]", "1.0", [1]),
        ("float", ".5", 0.5),
        ("float[n]", "[1., -.25, 1E3]", [1, -0.25, 1000]),
        ("int64[b,n]", "5, 9,9007199254740993", [[5, 9, 2**53 + 1]]),
        ("int32[b,n]", "[[1,2],[3,4]]", [[1, 2], [3, 4]]),
        ("bool[1]", "True", [True]),
    ],
)
def test_a_literal(opscope, declared, text, expected):
    assert given(opscope, declared, f"x={text}")[0].tolist() == expected


def test_a_sample_gets_its_batch_axis(opscope):
    np.save(opscope.folder / "a.npy", np.float32([[1, 2, 3]] * 2))
    found, said = given(opscope, "float[n,2,3]", "a.npy")
    assert found.tolist() == [[[1, 2, 3]] * 2]
    assert "[2,3] is now [1,2,3]" in said
    assert "found float32[2,3]" in refusal(opscope, "float[4,2,3]", "a.npy")


def test_a_name_that_matches_nothing_gets_the_nearest(opscope):
    names = [f"/layer{i}/block.{j}/conv1/Conv" for i in (1, 2) for j in (0, 1)]
    graph = opscope.graph([("Neg", ["x"], name) for name in names])
    for options in (
        ["time", "--node", "layer2.block.1"],
        ["check", "--ignore", "*layer2.block_1*"],
    ):
        assert f"the nearest are '{names[3]}'" in opscope.error(options[0], graph, *options[1:])
    assert "nearest" not in opscope.error("time", graph, "--node", "softmax")
