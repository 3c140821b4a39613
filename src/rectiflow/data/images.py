"""Finding and decoding image files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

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
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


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
    import imagecodecs  # Of 16-bit colour, Pillow keeps only the high bytes.

    require(image.format in ("PNG", "TIFF"), f"Save the 16 bits of {file} as PNG or TIFF.")
    read = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    values = read(Path(file).read_bytes())
    planes = values if values.shape[2] > 4 else values.transpose(2, 0, 1)
    turn = image.getexif().get(ExifTags.Base.Orientation, 1)

    def upright(plane: Image.Image) -> NDArray[Any]:
        plane.getexif()[ExifTags.Base.Orientation] = turn
        return np.asarray(ImageOps.exif_transpose(plane))

    return np.dstack([upright(Image.fromarray(plane)) for plane in planes])


def channels_of(files: Iterable[str]) -> int:
    """4 if every image has a fourth that varies, 1 if all are deep and grey, and else 3."""
    found, used = set(), False
    for file in files:
        with opened(file) as image:
            found.add(1 if image.mode.startswith(("I", "F")) else 4 if image.mode == "RGBA" else 3)
            if 3 in found or len(found) > 1:
                return 3
            used = used or image.mode != "RGBA" or image.getextrema()[3][0] < 255
    return found.pop() if used else 3


def white_level(files: Iterable[str], channels: int = 3) -> float | None:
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
                tops.append(values[..., : 1 if values.shape[2] < 3 else max(channels, 3)].max())
    levels = (2**bits - 1 for bits in (1, 8, 10, 12, 14, 16, 24, 32))
    return next(level for level in levels if level >= max(tops)) if tops else None


def decode(
    file: Path | str, channels: int, height: int, width: int, white: float | None = None
) -> NDArray[np.uint8]:
    """Upright, cropped to the centre and resized, as (channels, height, width).

    Transparency is a fourth channel, or else is laid on white.
    """
    with opened(file) as stored:
        if (values := deep_values(stored, file)) is None:
            image = ImageOps.exif_transpose(stored)
        else:
            levels = np.full(values.shape[2], white or 65535.0)
            levels[1 if len(levels) < 3 else max(channels, 3) :] = 65535  # Alpha uses all its bits.
            pixels = (values * (255 / levels)).round().clip(0, 255).astype(np.uint8)
            image = Image.fromarray(pixels[..., 0] if len(levels) == 1 else pixels)
    if channels == 4:  # Each by itself, since Pillow would erase what is transparent.
        return np.stack([fitted(plane, height, width) for plane in image.convert("RGBA").split()])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = fitted(image.convert("L" if channels == 1 else "RGB"), height, width)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def decode_deep(
    file: Path | str, channels: int, height: int, width: int, white: float | None
) -> NDArray[np.float32]:
    """As `decode`, with every bit kept, in [−1, 1]."""
    with opened(file) as stored:
        values = deep_values(stored, file)
    if values is None:
        return np.asarray(decode(file, channels, height, width), np.float32) / 127.5 - 1
    colours = 1 if values.shape[2] < 3 else 3
    x, alpha = np.split(values.astype(np.float32), [colours], 2)
    x = np.broadcast_to(x / (white or 65535), (*x.shape[:2], 3))
    if channels == 4:
        x = np.dstack([x, alpha / (white or 65535) if alpha.size else np.ones_like(x[..., 0])])
    elif alpha.size:  # Transparency uses all its bits.
        x = 1 + (x - 1) * alpha / 65535
    planes = [x @ LUMA] if channels == 1 else np.moveaxis(x, 2, 0)
    resized = [fitted(Image.fromarray(plane), height, width) for plane in planes]
    return np.asarray(2 * np.clip(resized, 0, 1) - 1, np.float32)


def fitted(image: Image.Image, height: int, width: int) -> NDArray[Any]:
    same = image.size == (width, height)
    return np.asarray(
        image if same else ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS)
    )


def transparent(file: Path, height: int, width: int) -> NDArray[np.bool_]:
    """Which pixels of `decode` have a share of one that is not opaque, as (height, width)."""
    with opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        opaque = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if opaque is None:
        return np.zeros((height, width), bool)
    return np.asarray(ImageOps.fit(opaque, (width, height), Image.Resampling.HAMMING)) < 255
