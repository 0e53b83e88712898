"""Continuity of an MPEG transport stream. FFmpeg's parser can drop its own flag for lost data."""

from math import lcm

import numpy as np

SYNC_BYTE = 0x47
# The size of a packet and the offset of its header: plain, M2TS, and with error correction.
PACKET_LAYOUTS = ((188, 0), (192, 4), (204, 0))
MAX_HEADER_END = 8
# About 2.5 MB, and whole packets in every layout.
MAX_CONTINUITY_BYTES = 16 * lcm(*(size for size, _ in PACKET_LAYOUTS))


def is_continuous(data: bytes, pid: int) -> bool:
    """Whether no packet of the stream `pid` is missing from `data`.

    `data` runs from the start of one packet to `MAX_HEADER_END` bytes into a later one.
    """
    values = np.frombuffer(data, np.uint8)
    for size, offset in PACKET_LAYOUTS:
        if len(data) % size == MAX_HEADER_END:
            sync, high, low, control = (values[offset + index :: size] for index in range(4))
            has_payload = control & 0x10 > 0
            counters = control[((high & 0x1F) == pid >> 8) & (low == pid & 0xFF) & has_payload]
            # A packet may be sent twice.
            if (sync == SYNC_BYTE).all() and (np.diff(counters) & 0x0F <= 1).all():
                return True
    return False
