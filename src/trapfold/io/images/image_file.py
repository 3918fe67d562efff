"""The pixels of an image file, with the metadata that a round trip must preserve."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


class FitsLayout(NamedTuple):
    """The header of a FITS image, and the file's other header-data units (HDUs) as raw bytes."""

    header: str = ""
    preceding_bytes: bytes = b""
    following_bytes: bytes = b""
    is_tile_compressed: bool = False


@dataclass(frozen=True)
class ImageFile:
    """Pixels in display orientation as (pages, height, width, channels), in the file's dtype."""

    pages: NDArray[Any]
    alpha: bool = False
    """Whether the last channel is opacity. The colours are never premultiplied by it."""
    is_lossy: bool = False
    """Whether the file's compression may have changed the pixels."""
    nodata: float | None = None
    """The value that marks a missing pixel."""
    bit_depth: int | None = None
    """The number of bits of an unsigned sample, if less than its dtype has."""
    profile: bytes | None = None
    """The ICC profile."""
    colour_chunks: bytes | None = None
    """The encoded PNG chunks that define the colour space."""
    exif: bytes | None = None
    dpi: tuple[float, float] | None = None
    stack: tuple[int, ...] = ()
    """The sizes of the axes, such as time and depth, that are flattened into the pages."""
    stack_axes: str = ""
    """For a TIFF, tifffile's code of each axis of `stack`: T, Z, C, or another if unknown."""
    tiff: dict[str, Any] = field(default_factory=dict)
    """Options of `tifffile.imwrite` that restore a TIFF's layout and metadata."""
    fits_layout: FitsLayout | None = None
    has_channel_axis: bool = False
    """Whether a .npy array had a last axis of size 1."""

    @property
    def colours(self) -> NDArray[Any]:
        """A view of the pages without the alpha channel."""
        return self.pages[..., :-1] if self.alpha else self.pages

    @property
    def array(self) -> NDArray[Any]:
        """The pixels as (*stack, height, width), with a last axis if there are several channels."""
        pixels = self.pages.reshape(*self.stack, *self.pages.shape[1:])
        return pixels[..., 0] if pixels.shape[-1] == 1 else pixels

    @property
    def full_scale(self) -> int:
        """The value of white, and of full opacity."""
        if self.bit_depth:
            return int(2**self.bit_depth - 1)
        return np.iinfo(self.pages.dtype).max if self.pages.dtype.kind in "iu" else 1


def apply_orientation(pages: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return a view of `pages` as viewers display the EXIF or TIFF `orientation`."""
    if orientation in TRANSPOSED_ORIENTATIONS:
        pages = pages.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        pages = pages[:, ::-1]
    return pages[:, :, ::-1] if orientation in (2, 3, 6, 7) else pages


def orient_resolution(resolution: tuple[float, float], orientation: int) -> tuple[float, float]:
    """Return the (x, y) `resolution` after `apply_orientation`."""
    x_resolution, y_resolution = map(float, resolution)
    if orientation in TRANSPOSED_ORIENTATIONS:
        return y_resolution, x_resolution
    return x_resolution, y_resolution
