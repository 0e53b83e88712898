"""Lazy, parallel iteration over frames in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import batched, chain, repeat
from threading import Lock
from typing import Any, NamedTuple

import cv2
from threadpoolctl import threadpool_limits

# The memory that the pending items of one `map` may use.
READ_AHEAD_BYTES = 320 * 2**20
# A pending frame is a decoded frame, with an RGB copy or a label map.
FRAME_BYTES_PER_PIXEL = 5
# `map_in_groups` takes eight frames at 480p, two at 1080p and one at 4K.
GROUP_BYTES = 20 * 2**20
MAX_GROUP_SIZE = 8


class _Activation(NamedTuple):
    frame_bytes: int
    futures: set[Future[Any]]


_activation: ContextVar[_Activation | None] = ContextVar("activation", default=None)


class _LibraryThreadLimit:
    """Keeps OpenCV and BLAS single-threaded. The settings are process-wide, so it counts users."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._user_count = 0
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._restore_stack.enter_context(threadpool_limits(1, "blas"))
                self._restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(0)
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._restore_stack.close()


_library_thread_limit = _LibraryThreadLimit()


class FrameThreadPool:
    """Processes `count` frames in parallel, which is faster than parallelism within one frame."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._executor = ThreadPoolExecutor(count, "frames")

    @contextmanager
    def activate(self, frame_shape: tuple[int, int]) -> Iterator[None]:
        """Configure the calling thread's `map` calls for frames of this height and width.

        OpenCV and BLAS are single-threaded inside the block. On exit, it waits for the items that
        the block submitted, and then restores their thread counts.
        """
        activation = _Activation(FRAME_BYTES_PER_PIXEL * frame_shape[0] * frame_shape[1], set())
        with _library_thread_limit, _activation.set(activation):
            try:
                yield
            finally:
                wait(activation.futures.copy())

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        item_bytes: int | None = None,
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, reading at most `READ_AHEAD_BYTES` of items ahead.

        `item_bytes` is the memory that one pending item needs, its result included. It defaults to
        one frame of the shape that was passed to `activate`.
        """
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                activation = _activation.get() or _Activation(1, set())
                pending.append(self._executor.submit(function, item))
                activation.futures.add(pending[-1])
                pending[-1].add_done_callback(activation.futures.discard)
                affordable_count = READ_AHEAD_BYTES // (item_bytes or activation.frame_bytes)
                if len(pending) > min(2 * self.count, max(affordable_count - 1, 1)):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def map_in_groups[Item, Result](
        self, function: Callable[[Item], Result], frames: Iterable[Item]
    ) -> Iterator[Result]:
        """As `map`, for work on a frame that takes little longer than waking a thread does."""
        activation = _activation.get()
        frame_bytes = activation.frame_bytes if activation else GROUP_BYTES
        size = min(max(GROUP_BYTES // frame_bytes, 1), MAX_GROUP_SIZE)
        groups = batched(frames, size, strict=False)
        results = self.map(
            lambda group: [*map(function, group)], groups, item_bytes=size * frame_bytes
        )
        return chain.from_iterable(results)


class Window[Item](NamedTuple):
    current: Item
    neighbors: dict[int, Item]
    """By offset from `current`."""

    def get_neighbors(self, *offsets: int) -> list[Item]:
        """Return the neighbors that exist at these offsets, in the order of `offsets`."""
        return [self.neighbors[offset] for offset in offsets if offset in self.neighbors]


def slide_window[Item](
    items: Iterable[Item], radius: int, *, key: Callable[[Item], object] = lambda _: None
) -> Iterator[Window[Item]]:
    """Yield each item with those within `radius` of it that have an equal `key`."""
    buffer: deque[Item | None] = deque(repeat(None, 2 * radius + 1), maxlen=2 * radius + 1)
    for item in chain(items, repeat(None, radius)):
        buffer.append(item)
        if (current := buffer[radius]) is not None:
            neighbors = {
                offset: other
                for offset, other in enumerate(buffer, -radius)
                if offset and other is not None and key(other) == key(current)
            }
            yield Window(current, neighbors)
