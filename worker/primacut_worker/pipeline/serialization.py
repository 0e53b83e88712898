"""The stored form of artifacts: MessagePack, with an extension type for NumPy arrays.

A file is a sequence of values. Loading one validates it, and never executes code.
"""

import io
from collections.abc import Iterator
from typing import IO

import msgpack
import numpy as np
from pydantic import BaseModel

ARRAY_TYPE_CODE = 1
READ_BYTES = 2**20


def serialize_artifact(artifact: BaseModel) -> bytes:
    return msgpack.packb(artifact.model_dump(warnings=False), default=_encode_value)


def deserialize_artifacts[Value: BaseModel](
    file: IO[bytes], artifact_type: type[Value]
) -> Iterator[Value]:
    """Yield each value in `file`, reading one at a time."""
    unpacker = msgpack.Unpacker(
        file,
        read_size=READ_BYTES,
        max_buffer_size=0,  # 4 GiB.
        use_list=False,
        strict_map_key=False,
        ext_hook=lambda _, data: np.load(io.BytesIO(data), allow_pickle=False),
    )
    return map(artifact_type.model_validate, unpacker)


def _encode_value(value: object) -> object:
    match value:
        case np.ndarray():
            file = io.BytesIO()
            np.save(file, value, allow_pickle=False)
            return msgpack.ExtType(ARRAY_TYPE_CODE, file.getvalue())
        case np.generic():
            return value.item()
        case set() | frozenset():
            return sorted(value)
    raise TypeError(f"an artifact cannot hold a value of type {type(value).__name__}")
