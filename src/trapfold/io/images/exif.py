"""Keep EXIF dimensions and resolutions consistent with the pixels."""

import logging
import math
import struct
from collections.abc import MutableMapping
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from trapfold.io.images.image_file import TRANSPOSED_ORIENTATIONS

logger = logging.getLogger(__name__)

# The (x, y) pairs of tags that are proportional to the pixel count along that axis.
_AXIS_TAG_PAIRS = (
    (Base.ImageWidth, Base.ImageLength),
    (Base.XResolution, Base.YResolution),
    (Base.ExifImageWidth, Base.ExifImageHeight),
    (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution),
)


def remove_orientation(exif: Image.Exif) -> int:
    """Return the orientation, and update `exif` in place for pixels that have it applied."""
    orientation: int = exif.pop(Base.Orientation, 1)
    if orientation in TRANSPOSED_ORIENTATIONS:
        for directory in _get_directories(exif).values():
            for x_tag, y_tag in _AXIS_TAG_PAIRS:
                if x_tag in directory and y_tag in directory:
                    directory[x_tag], directory[y_tag] = directory[y_tag], directory[x_tag]
    return orientation


def serialise_exif(exif: Image.Exif) -> bytes:
    """Return `exif` as bytes, without the tags whose values do not have their standard type."""
    for group, directory in _get_directories(exif).items():
        for tag in directory.keys() - set(IFD):
            trial = ImageFileDirectory_v2(group=group)
            try:
                trial[tag] = directory[tag]
                trial.tobytes()
            except TypeError, ValueError, AttributeError, struct.error:
                logger.warning(
                    "EXIF tag %d has the invalid value %r, and is omitted", tag, directory.pop(tag)
                )
    return exif.tobytes()


def scale_exif(content: bytes, factor: int) -> bytes:
    """Return the EXIF `content` for an image with `factor` times the pixels along each axis."""
    exif = Image.Exif()
    exif.load(content)
    for directory in _get_directories(exif).values():
        for tag in {tag for pair in _AXIS_TAG_PAIRS for tag in pair} & directory.keys():
            if math.isfinite(directory[tag]):  # Cameras write an unknown resolution as 0/0.
                directory[tag] = factor * directory[tag]
    return exif.tobytes()


def _get_directories(exif: Image.Exif) -> dict[int | None, MutableMapping[int, Any]]:
    groups = (group for group in (IFD.Exif, IFD.GPSInfo) if group in exif)
    return {None: exif, **{group: exif.get_ifd(group) for group in groups}}
