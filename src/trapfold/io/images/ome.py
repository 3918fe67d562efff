"""Edit the OME-XML description of a TIFF. minidom preserves namespace prefixes and comments."""

from collections.abc import Iterator
from typing import Any
from xml.dom import minidom

from trapfold.core.errors import FileFormatError


def remove_self_references(xml: str) -> str:
    """Drop the file name, so that a renamed file is readable. Refuse a multi-file set."""
    document = minidom.parseString(xml)
    references = _find_elements(document, "UUID")
    file_names = {
        reference.getAttribute("FileName") or reference.toxml() for reference in references
    }
    if len(file_names) > 1:
        raise FileFormatError(
            f"the file is part of a set of {len(file_names)} files; export the set as one TIFF"
        )
    _remove_elements(references)
    return document.toxml()


def renumber_planes(xml: str, plane_count: int) -> bytes:
    """Describe images of `plane_count` planes each, stored consecutively in dimension order."""
    document = minidom.parseString(xml)
    for index, (first_entry, *other_entries) in enumerate(_iterate_tiff_data(document)):
        for name in list(first_entry.attributes.keys()):
            first_entry.removeAttribute(name)
        first_entry.setAttribute("IFD", str(index * plane_count))
        first_entry.setAttribute("PlaneCount", str(plane_count))
        _remove_elements(other_entries)
    return document.toxml("UTF-8")


def transpose_axes(xml: bytes) -> bytes:
    """Exchange the X and Y sizes."""
    document = minidom.parseString(xml)
    for pixels in _find_elements(document, "Pixels"):
        old_values = {
            name: value
            for name, value in pixels.attributes.items()
            if "SizeX" in name or "SizeY" in name
        }
        for name in old_values:
            pixels.removeAttribute(name)
        for name, value in old_values.items():
            pixels.setAttribute(name.translate(str.maketrans("XY", "YX")), value)
    return document.toxml("UTF-8")


def scale_axes(xml: bytes, factor: int) -> tuple[bytes, bool]:
    """Multiply the X and Y pixel counts by `factor`, and remove the regions of interest.

    Return the new XML, and whether it had regions of interest.
    """
    document = minidom.parseString(xml)
    for pixels in _find_elements(document, "Pixels"):
        for name, value in pixels.attributes.items():
            if name in ("SizeX", "SizeY"):
                pixels.setAttribute(name, str(int(value) * factor))
            elif name in ("PhysicalSizeX", "PhysicalSizeY"):
                pixels.setAttribute(name, str(float(value) / factor))
    regions = _find_elements(document, "ROI")
    _remove_elements([*regions, *_find_elements(document, "ROIRef")])
    return document.toxml("UTF-8"), bool(regions)


def set_float_type(xml: bytes) -> bytes:
    """Declare 32-bit floating-point pixels."""
    document = minidom.parseString(xml)
    for pixels in _find_elements(document, "Pixels"):
        pixels.setAttribute("Type", "float")
        if pixels.hasAttribute("SignificantBits"):
            pixels.removeAttribute("SignificantBits")
    return document.toxml("UTF-8")


def _iterate_tiff_data(document: minidom.Document) -> Iterator[list[minidom.Element]]:
    """Yield the TiffData elements of each image that has any."""
    for pixels in _find_elements(document, "Pixels"):
        if entries := _find_elements(pixels, "TiffData"):
            yield entries


def _find_elements(parent: minidom.Document | minidom.Element, name: str) -> list[minidom.Element]:
    return list(parent.getElementsByTagNameNS("*", name))


def _remove_elements(elements: list[minidom.Element]) -> None:
    """Remove `elements` in linear time; `removeChild` would search the siblings of each."""
    removed = set(elements)
    parents: set[Any] = {element.parentNode for element in elements}
    for parent in parents:
        parent.childNodes[:] = [child for child in parent.childNodes if child not in removed]
