"""Decode images of any size into one array."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_memory

Shape = tuple[int, ...]
Picture = Path | bytes | Image.Image | None
UNREADABLE = {".heic", ".heif", ".avif", ".jxl", ".dcm", ".dicom", ".svg", ".dng", ".cr2", ".nef"}
"""Pictures that Pillow opens only with a plug-in, if at all. They still count as rows."""
BACKGROUND = (128, 128, 128, 255)
"""What shows through transparency. Both black and white strokes stand out on it."""


def is_image(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in UNREADABLE or Image.registered_extensions().get(suffix) in Image.OPEN


def usual_size(pictures: Sequence[Picture], side: int, keep_proportions: bool) -> Shape:
    """The commonest height and width, shrunk to `side`."""
    sizes = Counter[Shape]()
    for picture in pictures[:: max(1, len(pictures) // 200)]:
        if opened := _opened(picture, side):
            sizes[opened[0].size] += 1
    width, height = sizes.most_common(1)[0][0] if sizes else (side, side)
    if (longest := max(height, width)) <= side:
        return height, width
    if keep_proportions:
        return max(1, round(height * side / longest)), max(1, round(width * side / longest))
    return side, side


def decode(
    pictures: Sequence[Picture], shape: Shape, eight_bit: bool
) -> tuple[Array, Array, tuple[str, ...]]:
    """(rows, channels, height, width), which pictures are broken, and notes.

    They are uint8 if all have 8 bits, and else float32. With 0 channels, grey ones stay grey.
    """
    channels, height, width = shape
    check_memory(6 * len(pictures) * height * width, f"{len(pictures):,} images")
    depths: dict[str, dict[int, Array]] = {}
    broken, stacks = np.ones(len(pictures), bool), 0
    for row, picture in enumerate(pictures):
        if opened := _opened(picture, max(height, width)):
            image = _as_eight_bits(opened[0]) if eight_bit else opened[0]
            depth = image.mode[0] if image.mode[0] in "IF" else "8"
            pixels = np.asarray(_plain(image, channels).resize((width, height)))
            if np.isfinite(pixels).all():
                depths.setdefault(depth, {})[row] = np.atleast_3d(pixels).transpose(2, 0, 1)
                broken[row], stacks = False, stacks + opened[1]
    notes = [f"Only the first frame is read of {stacks:,} images that have several."] * (stacks > 0)
    found = max((len(one) for rows in depths.values() for one in rows.values()), default=1)
    shape = (len(pictures), 3 if channels > 1 else found, height, width)
    images = np.zeros(shape, np.uint8 if set(depths) <= {"8"} else np.float32)
    for rows in depths.values():
        for row, pixels in rows.items():
            images[row] = pixels
    if len(depths) > 1:
        notes.append("The images differ in bit depth, and are brought to one range.")
        for rows in depths.values():
            images[list(rows)] *= 255 / (white_level(images[list(rows)]) or 255)
    return images, broken, tuple(notes)


def white_level(pixels: Array) -> int | None:
    """1, 255 or 65,535, by the values. None if they are no plain pixels, as after normalising."""
    low, high = float(np.nanmin(pixels)), float(np.nanmax(pixels))
    levels = (white for white in (1, 255, 65535) if -0.2 * white <= low and high <= 1.2 * white)
    return next(levels, None) if low >= -0.2 * high else None


def channels_first(images: Array) -> Array:
    """From (rows, height, width), or with the channels first or last."""
    if images.ndim == 3:
        return images[:, None]
    is_last = images.ndim == 4 and images.shape[3] <= 4 < images.shape[1]
    return images.transpose(0, 3, 1, 2) if is_last else images


def _opened(picture: Picture, side: int) -> tuple[Image.Image, bool] | None:
    """The upright image, and whether it has more frames."""
    try:
        if isinstance(picture, Image.Image):
            return ImageOps.exif_transpose(picture), getattr(picture, "is_animated", False)
        if not isinstance(picture, bytes | Path):
            return None
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture) as image:
            image.draft(None, (side, side))  # a JPEG can be decoded small, which is far quicker
            return ImageOps.exif_transpose(image), getattr(image, "is_animated", False)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def _plain(image: Image.Image, channels: int) -> Image.Image:
    """In the mode L, RGB or F."""
    if image.mode[0] in "IF":  # more than 8 bits, which `convert` would clip
        return Image.fromarray(np.asarray(image).astype(np.float32))
    is_grey = channels == 1 or image.mode in ("1", "L", "LA", "La")
    if image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    if image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info:
        background = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image.convert("L") if is_grey else image


def _as_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    opaque = image.convert("RGB")
    opaque.info.pop("transparency", None)
    return opaque
