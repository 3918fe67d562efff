"""PNG files. libpng codes the pixels, because Pillow reduces 16-bit colour to 8 bits."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from trapfold.core.errors import FileFormatError
from trapfold.io.images.image_file import ImageFile

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_BYTE_COUNT = 33  # The signature and the IHDR chunk.
_METRES_PER_INCH = 0.0254
_COLOUR_CHUNK_TYPES = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
# The values that the PNG specification gives for sRGB.
_SRGB_CODE_POINTS = bytes([1, 13, 0, 1])
_SRGB_VALUES = {b"gAMA": [45455], b"cHRM": [31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000]}


def extract_metadata(content: bytes) -> bytes:
    """Return the PNG `content` without pixel data, with all metadata where Pillow reads it.

    Compressed text other than EXIF is dropped: Pillow refuses the large XMP that editors write.
    """
    chunks = [
        (chunk_type, data)
        for chunk_type, data in _iterate_chunks(content, len(SIGNATURE))
        if chunk_type not in (b"IDAT", b"fdAT", b"fcTL", b"IEND", b"zTXt", b"iTXt")
        or (chunk_type == b"zTXt" and data.startswith(b"Raw profile type exif\0"))
    ]
    return SIGNATURE + _encode_chunks([*chunks, (b"IDAT", b"")])


def extract_colour_chunks(content: bytes) -> bytes | None:
    """Return the encoded chunks of the PNG `content` that define its colour space."""
    chunks = _iterate_chunks(content, len(SIGNATURE))
    return _encode_chunks(chunk for chunk in chunks if chunk[0] in _COLOUR_CHUNK_TYPES) or None


def check_colour_chunks_are_redundant(image_file: ImageFile) -> None:
    """Raise if `image_file` would look different without its colour chunks."""
    chunks = dict(_iterate_chunks(image_file.colour_chunks or b""))
    # In order of precedence: cICP, the ICC profile, sRGB, then gAMA and cHRM.
    if b"cICP" in chunks:
        is_redundant = chunks[b"cICP"] == _SRGB_CODE_POINTS
    else:
        is_redundant = bool(image_file.profile or b"sRGB" in chunks) or all(
            np.allclose(np.frombuffer(chunks[chunk_type], ">u4"), values, rtol=0.02)
            for chunk_type, values in _SRGB_VALUES.items()
            if chunk_type in chunks
        )
    if not is_redundant:
        chunk_names = b", ".join(chunks).decode()
        raise FileFormatError(f"only PNG can store the colour space ({chunk_names}); write .png")


def write_image(file: BinaryIO, image_file: ImageFile) -> None:
    pixels = np.ascontiguousarray(image_file.array, image_file.pages.dtype.name)
    if image_file.bit_depth:
        gain = np.iinfo(pixels.dtype).max / image_file.full_scale
        pixels = np.rint(pixels.clip(max=image_file.full_scale) * gain).astype(pixels.dtype)
    chunks = []
    if image_file.profile:
        chunks.append((b"iCCP", b"ICC\0\0" + zlib.compress(image_file.profile)))
    if image_file.exif:
        chunks.append((b"eXIf", image_file.exif.removeprefix(b"Exif\0\0")))
    if image_file.dpi:
        dots_per_metre = (min(round(dpi / _METRES_PER_INCH), 2**31 - 1) for dpi in image_file.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *dots_per_metre, 1)))
    content = memoryview(imagecodecs.png_encode(pixels, level=3))
    file.write(content[:_HEADER_BYTE_COUNT])
    file.write((image_file.colour_chunks or b"") + _encode_chunks(chunks))
    file.write(content[_HEADER_BYTE_COUNT:])


def _iterate_chunks(content: bytes, offset: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of each chunk from `offset` up to IEND."""
    chunk_type = b""
    while offset + 8 <= len(content) and chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        yield chunk_type, content[offset + 8 : offset + 8 + length]
        offset += length + 12  # The length, type and checksum have 4 bytes each.


def _encode_chunks(chunks: Iterable[tuple[bytes, bytes]]) -> bytes:
    buffer = io.BytesIO()
    for chunk_type, data in chunks:
        PngImagePlugin.putchunk(buffer, chunk_type, data)
    return buffer.getvalue()
