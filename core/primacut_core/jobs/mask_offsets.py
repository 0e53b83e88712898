"""The mask offset index, which makes reading one member of the archive O(1)."""

import struct

from primacut_core.jobs import keys
from primacut_core.storage.base import Storage

# Offset and length in bytes: one row for each mask, then one for the manifest.
ROW = struct.Struct("<QI")


def locate_member(storage: Storage, job_id: str, token: int, row: int) -> tuple[str, range]:
    """Return the archive's key, and the byte range in it of the member in `row`."""
    index_key = keys.format_mask_offsets_key(job_id, token)
    offset, length = ROW.unpack(storage.read(index_key, row * ROW.size, (row + 1) * ROW.size))
    return keys.format_output_key(job_id, "masks", token), range(offset, offset + length)


def read_member(storage: Storage, job_id: str, token: int, row: int) -> bytes:
    key, byte_range = locate_member(storage, job_id, token, row)
    return storage.read(key, byte_range.start, byte_range.stop)
