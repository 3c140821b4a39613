"""Finding and decoding image files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rectiflow.errors import Refused, require
from rectiflow.progress import note

# Pillow only recognises these, or reads them by running another program.
UNREAD = {"EPS", "WMF", "HDF5", "BUFR", "GRIB", "MPEG"}
SUFFIXES = {
    suffix: kind
    for suffix, kind in Image.registered_extensions().items()
    if kind in Image.OPEN and kind not in UNREAD
}
FORMATS = [*dict.fromkeys(["JPEG", "PNG", *SUFFIXES.values()])]
SHALLOW = {"JPEG", "WEBP", "BMP", "GIF"}


def kind_of(file: Path | str) -> str | None:
    return SUFFIXES.get(os.path.splitext(file)[1].lower())


def find_images(folder: Path) -> list[str]:
    """Sorted paths relative to the folder, with each file once however many links lead to it.

    Hidden files and macOS archive litter are not data.
    """
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder that holds the images.")
    top, found, others = folder.resolve(), {}, []
    seen, waiting = {*map(str, top.parents)}, [("", str(top))]
    while waiting:
        name, place = waiting.pop()
        if place in seen:
            continue
        seen.add(place)
        if kind_of(name) and not os.path.isdir(place):
            found[place] = name
        elif not os.path.isdir(place):
            others.append(name)
        else:
            for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
                if not entry.name.startswith((".", "__MACOSX", "@eaDir")):
                    # Links wait until last, so that a file keeps its own name.
                    at = 0 if entry.is_symlink() else len(waiting)
                    real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                    waiting.insert(at, (f"{name}/{entry.name}".lstrip("/"), real))
    require(found, f"{folder} holds no images that Pillow reads.")
    if others:
        note(
            f"{folder}: passed over {len(others):,} file(s) that are not images, as {others[0]!r}."
        )
    return sorted(found.values())


@contextmanager
def opened(file: Path | str) -> Iterator[Any]:
    try:
        with Image.open(file, formats=FORMATS) as image:
            require(
                image.format == "MPO" or not getattr(image, "is_animated", False),
                f"{file} holds several images. Save each in a file of its own, or remove it.",
            )
            yield image
    except Refused:
        raise
    except (OSError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise Refused(f"Cannot read the image {file} ({error}). Replace or remove it.") from error


def deep_values(image: Any, file: Path | str) -> NDArray[Any] | None:
    """The upright values, as (height, width, channels), of an image of more than 8 bits."""
    if image.mode.startswith(("I", "F")):
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    if not any(";16" in str(tile[3]) for tile in image.tile) or image.format in SHALLOW:
        return None
    if image.format == "PNG":  # Of 16-bit colour, Pillow keeps only the high bytes.
        from torchvision.io import decode_image

        values = decode_image(str(file), apply_exif_orientation=True)
        return np.asarray(values.numpy()).transpose(1, 2, 0)
    high = np.asarray(ImageOps.exif_transpose(image))
    require(high[..., :3].max() >= 64, f"Pillow drops most of the bits of {file}. Save it as PNG.")
    return high.astype(np.uint16) * 257


def white_level(files: Iterable[str]) -> float | None:
    """The top of the fewest bits that hold all the deep images, or 1 for fractions.

    Cameras put 10 to 14 bits in 16-bit files. One level for all keeps their relative brightness.
    """
    tops = []
    for file in files:
        if kind_of(file) not in SHALLOW:
            with opened(file) as image:
                values = deep_values(image, file)
            if values is not None:
                require(
                    0 <= values.min() <= values.max() < 2**32,
                    f"{file} has values that are negative or not finite. Rescale it.",
                )
                tops.append(values[..., : 1 if values.shape[2] < 3 else 3].max())
    levels = (2**bits - 1 for bits in (1, 8, 10, 12, 14, 16, 24, 32))
    return next(level for level in levels if level >= max(tops)) if tops else None


def decode(
    file: Path | str, channels: int, height: int, width: int, white: float | None = None
) -> NDArray[np.uint8]:
    """Upright, on white, cropped to the centre and resized, as (channels, height, width)."""
    with opened(file) as stored:
        if (values := deep_values(stored, file)) is None:
            image = ImageOps.exif_transpose(stored)
        else:
            levels = np.full(values.shape[2], white or 65535.0)
            levels[1 if len(levels) < 3 else 3 :] = 65535  # Transparency uses all its bits.
            pixels = (values * (255 / levels)).round().clip(0, 255).astype(np.uint8)
            image = Image.fromarray(pixels[..., 0] if len(levels) == 1 else pixels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def transparent(file: Path, height: int, width: int) -> NDArray[np.bool_]:
    """Which pixels of `decode` have a share of one that is not opaque, as (height, width)."""
    with opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        opaque = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if opaque is None:
        return np.zeros((height, width), bool)
    return np.asarray(ImageOps.fit(opaque, (width, height), Image.Resampling.HAMMING)) < 255
