"""TIFF files from image editors and from scientific instruments."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    PLANARCONFIG,
    RESUNIT,
    TiffFile,
    TiffPage,
    TiffPageSeries,
)

from trapfold.core.errors import FileFormatError
from trapfold.core.validation import check_pixel_count
from trapfold.io.images import geotiff, ome
from trapfold.io.images.image_file import (
    TRANSPOSED_ORIENTATIONS,
    ImageFile,
    apply_orientation,
    orient_resolution,
)

SUFFIXES = (".tif", ".tiff")
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
# Make, Model, DateTime, Artist and Copyright.
_COPIED_TAGS = (271, 272, 306, 315, 33432, *geotiff.COPIED_TAGS)
_COREL_UNASSOCIATED_ALPHA = 999  # A non-standard ExtraSamples value that libtiff accepts.
_DATA_LOSS_MESSAGE = re.compile(
    r"invalid (page |value )?offset|corrupted tag list|truncated (strip|tile)|incompletely written"
)

logger = logging.getLogger(__name__)


def read_image(path: Path) -> ImageFile:
    with _raise_on_data_loss(), _open_file(path) as file:
        # A stack that was written one page at a time has one series per page.
        all_series = [series for series in file.series if not series.keyframe.is_reduced]
        image_series = [series for series in all_series if not series.keyframe.is_mask]
        image_series = image_series or list(file.series)
        image_file = _read_series(file, image_series)
        page = image_series[0].keyframe
        masks = [series.asarray() for series in all_series if series.keyframe.is_mask]
        if masks and not page.is_mask and not image_file.alpha:
            image_file = _add_alpha(image_file, np.stack(masks) != 0)
        image_file = _decode_colours(image_file, page, file)
        return _orient_image(image_file, page)


@contextmanager
def _raise_on_data_loss() -> Iterator[None]:
    """Raise if tifffile skipped a part of the file, which it only logs. Silence its other logs."""
    messages = []

    def record_message(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    tifffile.logger().addFilter(record_message)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(record_message)
        if match := _DATA_LOSS_MESSAGE.search("\n".join(messages)):
            raise FileFormatError(f"the file is truncated or corrupt: {match[0]}")


def _open_file(path: Path) -> TiffFile:
    """Open Micro-Manager files as OME-TIFF, since its own index cannot be written back."""
    with TiffFile(path, is_mmstack=False) as file:
        xml = file.ome_metadata
    return TiffFile(path, is_mmstack=False, omexml=xml and ome.remove_self_references(xml))


def _read_series(file: TiffFile, all_series: list[TiffPageSeries]) -> ImageFile:
    """Return the stored samples of `all_series` as one stack, with the options to write it."""
    _check_series(file, all_series)
    series, page = all_series[0], all_series[0].keyframe
    if len(all_series) > 1:
        pixels, axes = np.stack([series.asarray() for series in all_series]), "Q" + series.axes
    else:
        pixels, axes = series.asarray(), series.axes
    separate_count, _, height, width, contiguous_count = page.shaped
    pages = pixels.reshape(-1, separate_count, height, width, contiguous_count)
    pages = np.moveaxis(pages, 1, 3).reshape(-1, height, width, page.samplesperpixel)
    _check_plane_count(file, len(pages))
    prefixes = (pixels.shape[:axis_count] for axis_count in range(pixels.ndim))
    stack = next((shape for shape in prefixes if math.prod(shape) == len(pages)), (len(pages),))
    extra_samples = [
        EXTRASAMPLE.UNASSALPHA if value == _COREL_UNASSOCIATED_ALPHA else EXTRASAMPLE(value)
        for value in page.extrasamples
    ]
    options = {
        "outer_shapes": _split_shape(pixels.shape, page),
        "resolutionunit": page.resolutionunit,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": extra_samples or None,
        "compression": None if page.compression == COMPRESSION.NONE else "zlib",
        "extratags": list(_iterate_copied_tags(page)),
    }
    return ImageFile(
        pages,
        alpha=any(extra_samples[-1:]),  # UNSPECIFIED is 0.
        is_lossy=page.compression in _JPEG_COMPRESSIONS,
        profile=page.iccprofile,
        stack=stack,
        stack_axes=axes[: len(stack)],
        tiff=options | _get_description_options(file, axes, len(pages) // len(all_series)),
    )


def _check_series(file: TiffFile, all_series: list[TiffPageSeries]) -> None:
    layouts = {f"{series.shape} {series.dtype}" for series in all_series}
    if len(layouts) > 1:
        raise FileFormatError(
            f"the images must have one shape and dtype, got {', '.join(sorted(layouts))}; "
            "save them as separate files"
        )
    if any(series.is_multifile for series in all_series):
        raise FileFormatError("the file is part of a multi-file set; export the set as one TIFF")
    series = all_series[0]
    check_pixel_count(len(all_series) * series.size // series.keyframe.samplesperpixel)


def _check_plane_count(file: TiffFile, plane_count: int) -> None:
    """Detect the truncation of a stack that stores a directory for its first plane only."""
    page = file.pages.first
    if file.imagej_metadata:
        expected_count = file.imagej_metadata.get("images", 1)
    else:
        shape = (file.shaped_metadata or [{}])[0].get("shape", ())
        expected_count = math.prod(shape) // page.size
    # A plane that another program extracted has an outdated description, but no further data.
    data_end = page.dataoffsets[-1] + page.databytecounts[-1]
    if plane_count < expected_count and page.offset < data_end < file.filehandle.size:
        raise FileFormatError(
            f"the file is truncated: expected {expected_count} planes, got {plane_count}"
        )


def _split_shape(shape: tuple[int, ...], page: TiffPage) -> tuple[tuple[int, ...], ...]:
    """Return the parts of `shape` before and after the height and width of `page`."""
    has_channel_axis = page.shaped[-1] > 1
    for end in range(len(shape) - has_channel_axis, 1, -1):
        if shape[end - 2 : end] == (page.imagelength, page.imagewidth):
            return shape[: end - 2], shape[end:]
    raise FileFormatError(f"the array must have a height and a width, got shape {shape}")


def _iterate_copied_tags(page: TiffPage) -> Iterator[tuple[Any, ...]]:
    for tag in page.tags:
        if tag.code in _COPIED_TAGS:
            value = tag.value.encode() if isinstance(tag.value, str) else tag.value
            yield tag.code, tag.dtype, tag.count, value, True


def _get_description_options(file: TiffFile, axes: str, plane_count: int) -> dict[str, Any]:
    """Return the options that copy the description, for series of `plane_count` pages."""
    if file.ome_metadata and file.series[0].kind == "ome":
        description = ome.renumber_planes(file.ome_metadata, plane_count)
        return {"description": description, "metadata": None}
    if file.imagej_metadata:
        derived_keys = ("ImageJ", "images", "channels", "slices", "frames")
        metadata = _omit_keys(file.imagej_metadata, derived_keys)
        if "unit" in metadata:  # ImageJ escapes non-ASCII characters, such as the µ of µm.
            metadata["unit"] = re.sub(
                r"[^ -~]", lambda match: rf"\u{ord(match[0]):04X}", str(metadata["unit"])
            )
        # ImageJ displays an axis of unknown meaning as Z.
        return {"imagej": True, "metadata": metadata | {"axes": re.sub("[IQ]", "Z", axes)}}
    if file.shaped_metadata:
        metadata = _omit_keys(file.shaped_metadata[0], ("shape", "truncated"))
        return {"metadata": metadata | {"axes": axes}, "ome": False}
    text = file.pages.first.description
    return {"description": text.encode(), "metadata": None} if text and not file.is_ome else {}


def _omit_keys(mapping: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _decode_colours(stored: ImageFile, page: TiffPage, file: TiffFile) -> ImageFile:
    """Return grey or RGB values with straight alpha, and options that preserve their display."""
    colour_space = PHOTOMETRIC(page.photometric)
    if colour_space == PHOTOMETRIC.YCBCR and stored.is_lossy:
        colour_space = PHOTOMETRIC.RGB  # The JPEG decoder has converted it.
    if colour_space > PHOTOMETRIC.PALETTE:
        raise FileFormatError(f"the colour space is {colour_space.name}; convert it to RGB")
    pages = stored.pages.view(np.uint8) if stored.pages.dtype == bool else stored.pages
    nodata = geotiff.parse_nodata(page.tags.valueof(geotiff.NODATA_TAG), pages)
    options = stored.tiff | {"photometric": colour_space, "colormap": page.colormap}
    image_file = replace(stored, pages=pages, nodata=nodata, tiff=options)
    # In scientific files the stored values are the data, whichever lookup table displays them.
    is_scientific = file.is_imagej or file.is_ome
    if colour_space == PHOTOMETRIC.PALETTE and page.colormap is not None and not is_scientific:
        _remove_nodata_tag(options)
        return _expand_palette(image_file, page.colormap)
    is_packed = pages.dtype.kind == "u" and isinstance(page.bitspersample, int)
    bit_depth = page.bitspersample if is_packed else 8 * pages.itemsize
    if bit_depth < 8:
        _remove_nodata_tag(options)
        gain = 255 / (2**bit_depth - 1)
        pages = np.rint(np.arange(256) * gain).clip(max=255).astype(np.uint8)[pages]
        image_file = replace(image_file, pages=pages, nodata=nodata and round(nodata * gain))
    elif bit_depth < 8 * pages.itemsize:
        image_file = replace(image_file, bit_depth=bit_depth)
    if _has_associated_alpha(options):
        image_file = _multiply_by_alpha(image_file, exponent=-1)
    is_inverted = colour_space == PHOTOMETRIC.MINISWHITE and pages.dtype.kind == "u"
    if is_inverted and not (is_scientific or file.is_shaped or nodata is not None):
        image_file.colours[...] = image_file.full_scale - image_file.colours
        options["photometric"] = PHOTOMETRIC.MINISBLACK
    return image_file


def _remove_nodata_tag(options: dict[str, Any]) -> None:
    options["extratags"] = [tag for tag in options["extratags"] if tag[0] != geotiff.NODATA_TAG]


def _expand_palette(image_file: ImageFile, colormap: NDArray[Any]) -> ImageFile:
    """Convert indices to 8-bit RGB. The no-data index becomes transparent."""
    indices = image_file.pages[..., 0]
    shift = 8 if colormap.max() > 255 else 0  # Some programs write 8-bit entries.
    rgb_file = _replace_channels(image_file, (colormap.T >> shift).astype(np.uint8)[indices])
    options = rgb_file.tiff | {"photometric": PHOTOMETRIC.RGB, "colormap": None}
    rgb_file = replace(rgb_file, nodata=None, tiff=options)
    if image_file.alpha:
        return _add_alpha(rgb_file, image_file.pages[..., -1] / image_file.full_scale)
    if image_file.nodata is not None:
        return _add_alpha(rgb_file, indices != image_file.nodata)
    return rgb_file


def _add_alpha(image_file: ImageFile, opacity: NDArray[Any]) -> ImageFile:
    """Append `opacity`, from 0 to 1 and of shape (pages, height, width), as the alpha channel."""
    alpha = (opacity[..., None] * float(image_file.full_scale)).round()
    pages = np.concatenate([image_file.pages, alpha.astype(image_file.pages.dtype)], 3)
    return replace(_replace_channels(image_file, pages), alpha=True)


def _replace_channels(image_file: ImageFile, pages: NDArray[Any]) -> ImageFile:
    """Replace the pages by ones with other channels, and drop the options that this outdates."""
    outdated_keys = ("outer_shapes", "planarconfig", "extrasamples", "metadata", "imagej")
    options = _omit_keys(image_file.tiff, outdated_keys)
    return replace(image_file, pages=pages, alpha=False, tiff=options)


def _has_associated_alpha(options: dict[str, Any]) -> bool:
    return (options.get("extrasamples") or [None])[-1] == EXTRASAMPLE.ASSOCALPHA


def _multiply_by_alpha(image_file: ImageFile, exponent: int) -> ImageFile:
    """Premultiply the colours (`exponent` 1) or undo it (-1). Transparent pixels are unchanged."""
    result = replace(image_file, pages=image_file.pages.copy())
    for page in result.pages:
        opacity = page[..., -1:] / float(image_file.full_scale)
        colours = page[..., :-1] * np.where(opacity > 0, opacity, 1) ** exponent
        is_integer = page.dtype.kind != "f"
        page[..., :-1] = colours.round().clip(max=image_file.full_scale) if is_integer else colours
    return result


def _orient_image(image_file: ImageFile, page: TiffPage) -> ImageFile:
    orientation = page.tags.valueof("Orientation", 1)
    options = dict(image_file.tiff)
    options["resolution"] = orient_resolution(page.resolution, orientation)
    if orientation in TRANSPOSED_ORIENTATIONS and _has_ome_description(options):
        options["description"] = ome.transpose_axes(options["description"])
    dpi = None
    if page.resolutionunit != RESUNIT.NONE and "XResolution" in page.tags:
        dpi = orient_resolution(page.get_resolution(RESUNIT.INCH), orientation)
    pages = apply_orientation(image_file.pages, orientation)
    return replace(image_file, pages=pages, dpi=dpi, tiff=options)


def _has_ome_description(options: dict[str, Any]) -> bool:
    return bool(options.get("description", b"").endswith(b"OME>"))


def scale_options(options: dict[str, Any], factor: int) -> dict[str, Any]:
    """Return `options` for `factor` times the pixels along each axis, over the same scene."""
    options = dict(options)
    had_regions = False
    if "resolution" in options:
        options["resolution"] = tuple(factor * value for value in options["resolution"])
    if "extratags" in options:
        options["extratags"] = geotiff.scale_tags(options["extratags"], factor)
    if _has_ome_description(options):
        options["description"], had_regions = ome.scale_axes(options["description"], factor)
    if options.get("imagej"):
        metadata = options["metadata"] = dict(options["metadata"])
        for key in metadata.keys() & {"xorigin", "yorigin"}:
            metadata[key] *= factor
        for key in metadata.keys() & {"ROI", "Overlays"}:
            del metadata[key]
            had_regions = True
    if had_regions:
        logger.warning("regions of interest are not rescaled, and are omitted from the output")
    return options


def convert_options_to_float(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` for the same pixels as float32."""
    options = _omit_keys(options, ("colormap",))
    if options.get("photometric") == PHOTOMETRIC.PALETTE:
        options["photometric"] = PHOTOMETRIC.MINISBLACK
    if _has_ome_description(options):
        options["description"] = ome.set_float_type(options["description"])
    if options.get("imagej") and options.get("photometric") == PHOTOMETRIC.RGB:
        # ImageJ's format has only 8-bit RGB, so the calibration moves to a JSON description.
        metadata = _omit_keys(options["metadata"], ("LUTs", "ROI", "Overlays", "Plot"))
        options |= {"imagej": False, "metadata": metadata}
    return options


def write_image(file: BinaryIO, image_file: ImageFile) -> None:
    _, height, width, channel_count = image_file.pages.shape
    is_rgb = image_file.colours.shape[3] == 3
    unspecified_count = image_file.colours.shape[3] - (3 if is_rgb else 1)
    extra_samples = [EXTRASAMPLE.UNSPECIFIED] * unspecified_count + [EXTRASAMPLE.UNASSALPHA]
    options: dict[str, Any] = {
        "photometric": PHOTOMETRIC.RGB if is_rgb else PHOTOMETRIC.MINISBLACK,
        "planarconfig": PLANARCONFIG.CONTIG if channel_count > 1 else None,
        "extrasamples": extra_samples if image_file.alpha else None,
        "resolution": image_file.dpi,
        "resolutionunit": RESUNIT.INCH if image_file.dpi else None,
        "iccprofile": image_file.profile,
    } | image_file.tiff
    tags = options.get("extratags", [])
    if image_file.nodata is not None and all(tag[0] != geotiff.NODATA_TAG for tag in tags):
        options["extratags"] = [*tags, (geotiff.NODATA_TAG, "s", 0, str(image_file.nodata), True)]
    if image_file.bit_depth:  # tifffile cannot compress packed samples.
        options |= {"bitspersample": image_file.bit_depth, "compression": None}
        image_file = replace(image_file, pages=image_file.pages.clip(max=image_file.full_scale))
    if _has_associated_alpha(options):
        image_file = _multiply_by_alpha(image_file, exponent=1)
    pixels = image_file.array
    if options["planarconfig"] == PLANARCONFIG.SEPARATE:
        pixels = np.moveaxis(pixels, -1, -3)
    if outer_shapes := options.pop("outer_shapes", None):
        pixels = pixels.reshape(*outer_shapes[0], height, width, *outer_shapes[1])
    tifffile.imwrite(file, pixels, **options)
