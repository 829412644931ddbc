"""Every kind of picture keeps its pixels, in training and at prediction."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lapfed import InputError
from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.readers.read import Layout, read

RAMP = np.arange(0, 256, 4, np.uint8).reshape(8, 8)


def pixels(*pictures, layout=None):
    return read([{"image": picture} for picture in pictures], layout or Layout())


def saved(image, kind="tiff", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def ramp(mode):
    if mode.startswith("I;16"):
        return Image.frombytes(mode, (8, 8), RAMP.astype(">u2" if "B" in mode else "<u2").tobytes())
    if mode == "F":
        return Image.fromarray(RAMP / np.float32(255))
    steps = {"La": ["LA"], "RGBa": ["RGBA"], "LAB": ["RGB"], "HSV": ["RGB"]}.get(mode, [])
    image = Image.fromarray(RAMP)
    for step in [*steps, mode]:
        image = image.convert(step)
    return image


@pytest.mark.parametrize("mode", [mode for mode in Image.MODES if mode != "1"])
def test_every_mode_from_objects_and_files(mode):
    has_file = mode not in ("La", "RGBa", "HSV", "I;16N")
    records = pixels(ramp(mode), *([saved(ramp(mode))] if has_file else []))
    assert not records.broken.any()
    for image in records.arrays:
        np.testing.assert_allclose(image[0] * (255 if mode == "F" else 1.0), RAMP, atol=2)


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_on_transparency(ink):
    image = Image.fromarray(np.dstack([np.full((8, 8, 3), ink, np.uint8), RAMP]))
    for got in pixels(image, saved(image, "png")).arrays:
        np.testing.assert_allclose(got[0], 128 + (ink - 128) * (RAMP / 255), atol=1)


def test_mixed_depths_and_stacks_are_noted():
    stack = saved(ramp("L"), save_all=True, append_images=[ramp("L")])
    records = pixels(stack, Image.fromarray(RAMP.astype(np.uint16) * 257), ramp("F"))
    np.testing.assert_allclose(records.arrays[:, 0], [RAMP] * 3, atol=0.01)
    assert ["first frame" in records.notes[0], "bit depth" in records.notes[1]] == [True, True]


def test_one_colour_picture_among_many_grey_ones():
    arrays = pixels(ramp("L"), Image.new("RGB", (8, 8), "red"), *[ramp("L")] * 500).arrays
    assert arrays[1, :, 0, 0].tolist() == [255, 0, 0]


FORMS = {
    "uint8": lambda x: x,
    "to 1": lambda x: x / 255,
    "to 255": lambda x: x.astype(np.float32),
    "int64": lambda x: x.astype(np.int64),
    "uint16": lambda x: x.astype(np.uint16) * 257,
}


def as_model_sees(x):
    return x / 255 if x.dtype == np.uint8 else x


@pytest.mark.parametrize("trained", FORMS)
@pytest.mark.parametrize("given", FORMS)
def test_prediction_takes_pixels_on_any_scale(trained, given):
    x = np.stack([RAMP, RAMP.T])[:, None]
    encoding = Encoding.of_arrays(FORMS[trained](x), False)
    expected = as_model_sees(encoding.of({}, FORMS[trained](x), 2))
    got, _ = encoding.of_new(read(FORMS[given](x), encoding.layout(None)))
    np.testing.assert_allclose(as_model_sees(got), expected, atol=1e-5)


def test_pixels_are_refused_by_a_model_of_normalised_images():
    x = np.stack([RAMP, RAMP.T])[:, None]
    with pytest.raises(InputError, match="prepare them as the audited ones were"):
        Encoding.of_arrays(x / 64 - 2, False).of_new(read(x, Layout()))


def test_a_model_with_no_white_level_gets_images_as_it_learned_them():
    encoding = Encoding(arrays={"shape": [1, 8, 8], "pretrained": False, "centre": 0, "scale": 1})
    clear = Image.fromarray(np.dstack([RAMP, 0 * RAMP]))
    frame = pd.DataFrame({"x": [saved(clear), saved(Image.fromarray(RAMP.astype("u2") * 256))]})
    assert np.array_equal(encoding.of_new(read(frame, encoding.layout(None)))[0][:, 0], [RAMP] * 2)
