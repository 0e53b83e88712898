"""Writing a JSON object whose arrays do not fit in memory."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any


@contextmanager
def open_object(stream: IO[str], fields: dict[str, Any]) -> Iterator[None]:
    """Write an object that starts with `fields` (one at least); the block may append arrays."""
    stream.write(json.dumps(fields)[:-1])
    yield
    stream.write("}")


@contextmanager
def open_array(stream: IO[str], name: str) -> Iterator[None]:
    """Append the field `name` to the open object; the block writes the array's elements."""
    stream.write(f', "{name}": [')
    yield
    stream.write("]")


def write_array(stream: IO[str], name: str, elements: Iterable[str]) -> None:
    """Append the field `name` to the open object. `elements` are already serialized."""
    with open_array(stream, name):
        for position, element in enumerate(elements):
            stream.write(f", {element}" if position else element)
