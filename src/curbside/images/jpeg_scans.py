"""Counts the scans of a progressive JPEG, and drops those that decoding at a quarter of the size doesn't need.

Reduced-size decoding still reads every scan, and on the progressive files that listing sites serve that is most of its
time. The layout of the markers is in ITU-T T.81, annex B.
"""

import re
from collections.abc import Iterator
from itertools import islice

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # In coded data, 0xFF is followed by zero or a restart.
_LAST_COARSE_COEFFICIENT = 5  # In zigzag order, the 2×2 lowest frequencies lie at or before this index.


def has_more_scans(data: bytes, limit: int) -> bool:
    """Return whether a JPEG has more than `limit` scans.

    Each scan is a pass over the whole image, so a small file with thousands of them would take minutes to decode.
    """
    scans = (header for header, _ in _segments(data) if header.startswith(_START_OF_SCAN))
    return data.count(_START_OF_SCAN) > limit and any(islice(scans, limit, None))


def keep_coarse_scans(data: bytes) -> bytes:
    """Return the JPEG with only its DC scans and the first pass over its lowest frequencies.

    A file with no end marker is returned unchanged, so that the decoder reports the damage.
    """
    kept = [data[:2]]
    for header, coded_data in _segments(data):
        if header == _END_OF_IMAGE:
            return b"".join([*kept, header])
        if not header.startswith(_START_OF_SCAN) or _is_coarse(header):
            kept += [header, coded_data]
    return data


def _is_coarse(header: bytes) -> bool:
    """Return whether a scan's header announces DC coefficients or the first pass over the lowest frequencies."""
    first_coefficient, is_refinement = header[-3], header[-1] >> 4
    return first_coefficient == 0 or (first_coefficient <= _LAST_COARSE_COEFFICIENT and not is_refinement)


def _segments(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each segment's marker and parameters, with the coded data that follows if the segment starts a scan."""
    offset = 2
    while marker := _MARKER.search(data, offset):
        if marker[0] == _END_OF_IMAGE:
            yield _END_OF_IMAGE, b""
            return
        offset = end = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        if marker[0] == _START_OF_SCAN:
            following = _MARKER.search(data, end)
            offset = following.start() if following else len(data)
        yield data[marker.start() : end], data[end:offset]
