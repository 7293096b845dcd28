"""Reads an image as people save it, in any mode that Pillow has."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

_WHITE_IN_16_BITS = 2**16 - 1


def read_image(path: Path) -> np.ndarray:
    """0 for black and 1 for white, with the bottom row first. A TIFF's pages lie along z."""
    with Image.open(path) as image:
        frames = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        pages = [_lightness(ImageOps.exif_transpose(frame))[::-1] for frame in frames]
    return np.stack(pages) if len(pages) > 1 else pages[0]


def _lightness(image: Image.Image) -> np.ndarray:
    """As it looks on white paper."""
    if image.mode == "F" or image.mode.startswith("I"):  # which `convert` would clip at 255
        white, values = 1 if image.mode == "F" else _WHITE_IN_16_BITS, np.asarray(image, float)
        if values.min() < 0 or values.max() > white:
            raise ValueError(f"its values pass 0 to {white}, so save them as a .npy file")
        grey, alpha = values / white, values != image.info.get("transparency")
    else:
        grey, alpha = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")) / 255, 2, 0)
    lightness = np.where(alpha == 1, grey, 1 - alpha * (1 - grey))
    if lightness.min() == 1 and np.any(alpha != alpha.flat[0]):
        raise ValueError("it is white on a transparent ground, so save it on a black one")
    return lightness
