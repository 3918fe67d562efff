"""The GeoTIFF and GDAL tags: the no-data value, and the map from pixels to coordinates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError

PIXEL_SCALE_TAG = 33550
TIEPOINT_TAG = 33922
TRANSFORMATION_TAG = 34264
KEY_DIRECTORY_TAG = 34735
NODATA_TAG = 42113
RPC_TAG = 50844
# These, the double and ASCII parameters of the keys, and GDAL's metadata.
COPIED_TAGS = (
    *(PIXEL_SCALE_TAG, TIEPOINT_TAG, TRANSFORMATION_TAG, KEY_DIRECTORY_TAG, RPC_TAG),
    *(NODATA_TAG, 34736, 34737, 42112),
)
_PIXEL_IS_POINT_KEY = [1025, 0, 1, 2]  # GTRasterTypeGeoKey = RasterPixelIsPoint.


def parse_nodata(text: str | None, pixels: NDArray[Any]) -> float | None:
    """Return the value of the no-data tag `text`, or None if no pixel can have that value."""
    if not text:
        return None
    value = float(text.replace(",", "."))
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        return int(value) if value.is_integer() and limits.min <= value <= limits.max else None
    # Many programs print the largest float32 with too few digits to identify it.
    limit = float(np.copysign(np.finfo(pixels.dtype).max, value))
    if abs(value / limit - 1) < 1e-5 and (abs(value) > abs(limit) or (pixels == limit).any()):
        return limit
    return None if abs(limit) < abs(value) < np.inf else value


def scale_tags(tags: list[tuple[Any, ...]], factor: int) -> list[tuple[Any, ...]]:
    """Return tifffile's extra `tags` for `factor` times the pixels over the same extent."""
    values = {code: np.array(value) for code, _, _, value, _ in tags if code in COPIED_TAGS}
    if RPC_TAG in values:
        raise FileFormatError("the RPC sensor model cannot be rescaled; orthorectify the image")
    # The origin of raster space is the corner of the first pixel, or with PixelIsPoint its centre.
    keys = values.get(KEY_DIRECTORY_TAG, np.empty(0)).reshape(-1, 4).tolist()
    origin_offset = (factor - 1) / 2 if _PIXEL_IS_POINT_KEY in keys else 0
    old_to_new = np.diag([factor, factor, 1.0, 1.0])
    old_to_new[:2, 3] = origin_offset
    scaled_values = {}
    if PIXEL_SCALE_TAG in values:
        scaled_values[PIXEL_SCALE_TAG] = values[PIXEL_SCALE_TAG] / [factor, factor, 1]
    if TIEPOINT_TAG in values:
        tiepoints = scaled_values[TIEPOINT_TAG] = values[TIEPOINT_TAG].reshape(-1, 6)
        tiepoints[:, :2] = factor * tiepoints[:, :2] + origin_offset
    if TRANSFORMATION_TAG in values:
        transformation = values[TRANSFORMATION_TAG].reshape(4, 4)
        scaled_values[TRANSFORMATION_TAG] = transformation @ np.linalg.inv(old_to_new)
    return [
        (*tag[:3], scaled_values[tag[0]].ravel().tolist(), True) if tag[0] in scaled_values else tag
        for tag in tags
    ]
