"""Leaving out the scans of a progressive JPEG that a quarter-size picture has no use for.

Reduced-size decoding still reads every scan, and on the progressive files that listing sites serve that is most of
its time. The layout of the markers is in ITU-T T.81, annex B.
"""

import re

_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # in coded data, 0xFF is followed by zero or a restart
_LAST_COARSE_COEFFICIENT = 5  # in zigzag order: the 2×2 lowest frequencies lie within these


def coarse_scans(data: bytes) -> bytes:
    """The file with only its DC scans and the first pass over its lowest frequencies; unchanged if it is damaged."""
    kept, at = [data[:2]], 2
    while data[at : at + 1] == b"\xff" and at + 2 <= len(data):
        marker = data[at + 1]
        if marker == _END_OF_IMAGE:
            return b"".join([*kept, data[at : at + 2]])
        end, wanted = at + 2 + int.from_bytes(data[at + 2 : at + 4]), True
        if marker == _START_OF_SCAN:
            if not (following := _END_OF_SCAN.search(data, end)):
                break
            first_coefficient, refines = data[end - 3], data[end - 1] >> 4
            wanted = first_coefficient == 0 or (first_coefficient <= _LAST_COARSE_COEFFICIENT and not refines)
            end = following.start()
        if wanted:
            kept.append(data[at:end])
        at = end
    return data
