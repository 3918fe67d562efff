"""The formats whose metadata Pillow reads: PNG, JPEG, WebP and BMP."""

import io
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC

from trapfold.core.errors import FileFormatError
from trapfold.core.validation import check_pixel_count
from trapfold.io.images import png
from trapfold.io.images.exif import remove_orientation, serialise_exif
from trapfold.io.images.image_file import ImageFile, apply_orientation, orient_resolution

# WebP is last, because Pillow loads all of its plugins to try it.
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP"}
_MAX_SIDE_LENGTHS = {"JPEG": 65_500, "WEBP": 16_383}  # The limits of libjpeg and libwebp.
_ICC_COLOUR_SPACE = slice(16, 20)  # Its position in the header of an ICC profile.


def read_image(path: Path) -> ImageFile:
    content = path.read_bytes()
    is_png = content.startswith(png.SIGNATURE)
    stream = io.BytesIO(png.extract_metadata(content)) if is_png else path
    with Image.open(stream, formats=list(FORMATS.values())) as image:
        check_pixel_count(image.width * image.height)
        if image.mode == "CMYK":
            raise FileFormatError("the colour space is CMYK; convert it to RGB")
        # The additional frames of a camera's JPEG (MPO) are previews and depth maps.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise FileFormatError("the file is an animation; save its frames as a TIFF stack")
        if is_png:
            pixels = imagecodecs.png_decode(content)
        else:
            mode = "L" if image.mode in ("1", "L") else "RGBA" if image.mode == "RGBA" else "RGB"
            pixels = np.asarray(image.convert(mode))
        exif = Image.Image.getexif(image)  # The PNG subclass would decode the absent pixel data.
        orientation = remove_orientation(exif)
        pages = apply_orientation(np.atleast_3d(pixels)[None], orientation)
        dpi = image.info.get("dpi")
        return ImageFile(
            pages,
            alpha=pages.shape[3] in (2, 4),
            is_lossy=image.format in ("JPEG", "MPO", "WEBP"),
            profile=image.info.get("icc_profile"),
            colour_chunks=png.extract_colour_chunks(content) if is_png else None,
            exif=serialise_exif(exif) if len(exif) else None,
            dpi=orient_resolution(dpi, orientation) if dpi and min(dpi) > 0 else None,
        )


def check_format(suffix: str, image_file: ImageFile) -> None:
    """Raise if the format of `suffix` cannot store `image_file`."""
    name = FORMATS[suffix]
    page_count, height, width, channel_count = image_file.colours.shape
    dtype = image_file.pages.dtype
    alternative = ".tif or .npy"
    if page_count > 1:
        feature = f"{page_count} pages"
    elif channel_count not in (1, 3):
        feature = f"{channel_count} channels"
    elif dtype.name not in (("uint8", "uint16") if name == "PNG" else ("uint8",)):
        feature = f"{dtype.name} values"
    elif image_file.tiff.get("photometric") == PHOTOMETRIC.MINISWHITE:
        feature = "values whose zero is white"
    elif name in _MAX_SIDE_LENGTHS and max(height, width) > _MAX_SIDE_LENGTHS[name]:
        feature, alternative = f"{width}x{height} pixels", ".png"
    elif image_file.alpha and name in ("JPEG", "BMP"):
        feature, alternative = "transparency", ".png"
    elif name == "WEBP" and (image_file.profile or b"")[_ICC_COLOUR_SPACE] == b"GRAY":
        feature, alternative = "a greyscale colour profile", ".png"
    else:
        return
    raise FileFormatError(f"{name} cannot store {feature}; write {alternative}")


def write_image(file: BinaryIO, suffix: str, image_file: ImageFile) -> None:
    name = FORMATS[suffix]
    image_file = replace(image_file, stack=())  # A stack of one page has axes of size 1.
    if name == "PNG":
        png.write_image(file, image_file)
        return
    metadata = {"icc_profile": image_file.profile, "exif": image_file.exif, "dpi": image_file.dpi}
    quality = {"quality": 95, "subsampling": 0} if name == "JPEG" else {"lossless": True}
    options = {key: value for key, value in metadata.items() if value} | quality
    Image.fromarray(np.ascontiguousarray(image_file.array)).save(file, name, exact=True, **options)
