from operator import length_hint

import cv2
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from primacut import segment
from primacut_models.ops.parallel import READ_AHEAD_BYTES, FrameThreadPool, slide_window


def get_library_thread_counts():
    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {cv2.getNumThreads(), *blas}


@pytest.fixture
def three_library_threads():
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    with threadpool_limits(3, "blas"):
        yield
    cv2.setNumThreads(original_count)


def count_read_ahead(threads, **arguments):
    items = iter(range(1000))
    next(threads.map(str, items, **arguments))
    return next(items)


def test_map_preserves_order_and_raises_errors_in_order():
    results = FrameThreadPool(4).map(lambda value: 12 // value, [1, 2, 3, 0, 4])
    assert [next(results) for _ in range(3)] == [12, 6, 4]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_read_ahead_is_bounded_in_bytes():
    threads = FrameThreadPool(48)
    assert count_read_ahead(threads) == 2 * 48 + 1
    assert count_read_ahead(threads, item_bytes=READ_AHEAD_BYTES // 5) == 5
    assert count_read_ahead(threads, item_bytes=2 * READ_AHEAD_BYTES) == 2
    with threads.activate((2160, 3840)):
        assert count_read_ahead(threads) == 8


@pytest.mark.parametrize(("shape", "expected_count"), [((480, 854), 40), ((2160, 3840), 5)])
def test_groups_keep_their_order_and_shrink_for_large_frames(shape, expected_count):
    threads, items = FrameThreadPool(2), iter(range(101))
    with threads.activate(shape):
        results = threads.map_in_groups(str, items)
        assert next(results) == "0"
        assert 101 - length_hint(items) == expected_count
        assert list(results) == [str(index) for index in range(1, 101)]


def test_library_thread_counts_are_restored_after_the_outermost_block(three_library_threads):
    threads = FrameThreadPool(2)
    with threads.activate((1, 1)):
        with threads.activate((1, 1)):
            pass
        assert list(threads.map(lambda _: get_library_thread_counts(), [0])) == [{1}]
    assert get_library_thread_counts() == {3}


def test_segment_leaves_the_callers_thread_counts_unchanged(clip, three_library_threads):
    masks = segment(clip, quality="fast")
    next(masks)
    assert cv2.getNumThreads() == 3
    assert 1 not in get_library_thread_counts()


def test_slide_window_excludes_items_with_another_key():
    windows = slide_window(["a1", "a2", "b1"], 1, key=lambda item: item[0])
    assert list(windows) == [("a1", {1: "a2"}), ("a2", {-1: "a1"}), ("b1", {})]
