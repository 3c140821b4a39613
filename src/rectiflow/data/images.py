"""Finding and decoding image files."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from rectiflow.errors import Refused, require

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def find_images(folder: Path) -> list[str]:
    """Sorted paths relative to the folder. Hidden files and macOS archive litter are not data."""
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder that holds the images.")
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + f for f in files if f.lower().endswith(SUFFIXES) and f[0] != "."]
    require(found, f"{folder} holds no PNG, JPEG or WebP images.")
    return sorted(found)


def decode(file: Path | str, channels: int, height: int, width: int) -> NDArray[np.uint8]:
    """Upright, on white, cropped to the centre and resized, as (channels, height, width)."""
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Refused(f"Cannot read the image {file} ({error}). Replace or remove it.") from error
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
