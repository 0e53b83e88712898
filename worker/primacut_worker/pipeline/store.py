"""Where artifacts are kept: object storage for a worker, a directory for the command line."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from pydantic import BaseModel

from primacut_core.stages import Step
from primacut_worker.pipeline.serialization import deserialize_artifacts, serialize_artifact


class ByteSink(Protocol):
    def write(self, data: bytes, /) -> object: ...


class ArtifactReader(Protocol):
    def open(self, step: Step, name: str) -> IO[bytes]:
        """Open an artifact that `step` wrote, or raise `FileNotFoundError`."""


class ArtifactStore(ArtifactReader, Protocol):
    def create(self, step: Step, name: str) -> AbstractContextManager[ByteSink]:
        """Write an artifact of the running `step`. Names are unique within a job."""


@dataclass(frozen=True)
class DirectoryStore:
    directory: Path

    def open(self, step: Step, name: str) -> IO[bytes]:  # noqa: ARG002
        return (self.directory / name).open("rb")

    def create(self, step: Step, name: str) -> IO[bytes]:  # noqa: ARG002
        return (self.directory / name).open("wb")


class ArtifactKey[Value: BaseModel](NamedTuple):
    """The location and the type of an artifact."""

    step: Step
    name: str
    value_type: type[Value]

    def load(self, store: ArtifactReader) -> Value:
        (value,) = self.load_all(store)
        return value

    def load_all(self, store: ArtifactReader) -> Iterator[Value]:
        with store.open(self.step, self.name) as file:
            yield from deserialize_artifacts(file, self.value_type)

    def save(self, store: ArtifactStore, value: Value) -> None:
        self.save_all(store, [value])

    def save_all(self, store: ArtifactStore, values: Iterable[Value]) -> int:
        """Write the values as they are produced, and return their count."""
        count = 0
        with store.create(self.step, self.name) as file:
            for value in values:
                file.write(serialize_artifact(value))
                count += 1
        return count

    def copy(self, source: ArtifactReader, target: ArtifactStore) -> None:
        with source.open(self.step, self.name) as file, target.create(self.step, self.name) as sink:
            while block := file.read(2**22):
                sink.write(block)


class LazySequence[Item](Sequence[Item]):
    """Loads an item when it is accessed, and caches only the last two."""

    def __init__(self, length: int, load_item: Callable[[int], Item]) -> None:
        self._indices = range(length)
        self._load_item = lru_cache(2)(load_item)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            indices = self._indices[index]
            return LazySequence(len(indices), lambda position: self[indices[position]])
        return self._load_item(self._indices[index])

    def __iter__(self) -> Iterator[Item]:
        return map(self._load_item, self._indices)
