"""The scans of a JPEG: counting them, and leaving out those that a quarter-size picture has no use for.

Reduced-size decoding still reads every scan, and on the progressive files that listing sites serve that is most of
its time. The layout of the markers is in ITU-T T.81, annex B.
"""

import re
from collections.abc import Iterator
from itertools import islice

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # in coded data, 0xFF is followed by zero or a restart
_LAST_COARSE_COEFFICIENT = 5  # in zigzag order: the 2×2 lowest frequencies lie within these


def has_more_scans(data: bytes, most: int) -> bool:
    """Each scan is a pass over the whole picture, so a small file of thousands would take minutes."""
    scans = (header for header, _ in _segments(data) if header.startswith(_START_OF_SCAN))
    return data.count(_START_OF_SCAN) > most and any(islice(scans, most, None))


def coarse_scans(data: bytes) -> bytes:
    """The file with only its DC scans and the first pass over its lowest frequencies; unchanged if it is damaged."""
    kept = [data[:2]]
    for header, coded in _segments(data):
        if header == _END_OF_IMAGE:
            return b"".join([*kept, header])
        if not header.startswith(_START_OF_SCAN) or _is_coarse(header):
            kept += [header, coded]
    return data


def _is_coarse(header: bytes) -> bool:
    first_coefficient, refines = header[-3], header[-1] >> 4
    return first_coefficient == 0 or (first_coefficient <= _LAST_COARSE_COEFFICIENT and not refines)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each marker with its parameters, and the coded data that follows if it starts a scan."""
    at = 2
    while marker := _MARKER.search(data, at):
        if marker[0] == _END_OF_IMAGE:
            yield _END_OF_IMAGE, b""
            return
        at = end = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        if marker[0] == _START_OF_SCAN:
            at = following.start() if (following := _MARKER.search(data, end)) else len(data)
        yield data[marker.start() : end], data[end:at]
