"""Writes and reads a stored masks.zip in memory that does not depend on the frame count.

`zipfile` keeps an object for every member. This writer spools the central directory to disk
instead, and the reader uses the mask offset index. Members are stored without compression.
"""

import shutil
import struct
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

from primacut_core.jobs.mask_offsets import ROW
from primacut_core.storage.base import BLOCK_BYTES

# The records of PKWARE's APPNOTE, sections 4.3.7 to 4.3.16 and 4.5.3.
MEMBER_FIELDS = struct.Struct("<HHHIIIIH")
CENTRAL_FIELDS = struct.Struct("<HHHHII")
ZIP64_OFFSET_FIELD = struct.Struct("<HHQ")
ZIP64_END_RECORD = struct.Struct("<4sQHHIIQQQQ")
ZIP64_END_LOCATOR = struct.Struct("<4sIQI")
END_RECORD = struct.Struct("<4sHHHHIIH")
LOCAL_HEADER_BYTES = 30
BASE_VERSION, ZIP64_VERSION = 20, 45
MADE_BY_UNIX = 3 << 8 | ZIP64_VERSION
FILE_ATTRIBUTES = 0o100644 << 16
MAX_UINT16, MAX_UINT32 = 2**16 - 1, 2**32 - 1


class ArchiveWriter:
    def __init__(self, file: IO[bytes], offsets_file: IO[bytes], directory: IO[bytes]) -> None:
        self._file, self._offsets_file, self._directory = file, offsets_file, directory
        self._member_count = 0
        year, month, day, hour, minute, second = time.localtime()[:6]
        dos_date = max(year - 1980, 0) << 9 | month << 5 | day
        self._timestamp = dos_date << 16 | hour << 11 | minute << 5 | second // 2

    def write_member(self, name: str, parts: Iterable[bytes]) -> None:
        """Append a member smaller than 4 GiB, with an ASCII `name`, and its offset index row."""
        encoded_name, header_offset = name.encode("ascii"), self._file.tell()
        data_offset = self._file.seek(header_offset + LOCAL_HEADER_BYTES + len(encoded_name))
        crc = size = 0
        for part in parts:
            size += self._file.write(part)
            crc = zlib.crc32(part, crc)
        is_zip64 = header_offset >= MAX_UINT32
        version = ZIP64_VERSION if is_zip64 else BASE_VERSION
        fields = MEMBER_FIELDS.pack(version, 0, 0, self._timestamp, crc, size, size, len(name))
        self._file.seek(header_offset)
        self._file.write(b"PK\3\4" + fields + b"\0\0" + encoded_name)
        self._file.seek(data_offset + size)

        extra = ZIP64_OFFSET_FIELD.pack(1, 8, header_offset) if is_zip64 else b""
        central_fields = CENTRAL_FIELDS.pack(
            len(extra), 0, 0, 0, FILE_ATTRIBUTES, min(header_offset, MAX_UINT32)
        )
        prefix = b"PK\1\2" + MADE_BY_UNIX.to_bytes(2, "little")
        self._directory.write(prefix + fields + central_fields + encoded_name + extra)
        self._offsets_file.write(ROW.pack(data_offset, size))
        self._member_count += 1

    def write_central_directory(self) -> None:
        count, size, offset = self._member_count, self._directory.tell(), self._file.tell()
        self._directory.seek(0)
        shutil.copyfileobj(self._directory, self._file)
        if count >= MAX_UINT16 or offset >= MAX_UINT32:
            header = b"PK\6\6", ZIP64_END_RECORD.size - 12, MADE_BY_UNIX, ZIP64_VERSION, 0, 0
            self._file.write(ZIP64_END_RECORD.pack(*header, count, count, size, offset))
            self._file.write(ZIP64_END_LOCATOR.pack(b"PK\6\7", 0, offset + size, 1))
        count, offset = min(count, MAX_UINT16), min(offset, MAX_UINT32)
        self._file.write(END_RECORD.pack(b"PK\5\6", 0, 0, count, count, size, offset, 0))


@contextmanager
def create_archive(file: IO[bytes], offsets_file: IO[bytes]) -> Iterator[ArchiveWriter]:
    """Write an archive to the seekable `file`, and its mask offset index to `offsets_file`."""
    with TemporaryFile() as directory:
        writer = ArchiveWriter(file, offsets_file, directory)
        yield writer
        writer.write_central_directory()


def read_member_blocks(file: IO[bytes], offsets_file: IO[bytes], row: int) -> Iterator[bytes]:
    offsets_file.seek(row * ROW.size)
    offset, size = ROW.unpack(offsets_file.read(ROW.size))
    file.seek(offset)
    for start in range(0, size, BLOCK_BYTES):
        yield file.read(min(BLOCK_BYTES, size - start))
