"""Serialization, lazy loading, dilation and the warning list, each in isolation."""

import io
import weakref

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from primacut_core.schemas.manifest import MAX_WARNING_COUNT
from primacut_models.methods.base import FrameResult
from primacut_models.methods.results import measure_objects
from primacut_models.ops.boxes import Box
from primacut_models.tracking.artifacts import Artifact
from primacut_worker.pipeline.postprocessing import Postprocessing
from primacut_worker.pipeline.report import WarningList
from primacut_worker.pipeline.serialization import deserialize_artifacts, serialize_artifact
from primacut_worker.pipeline.store import LazySequence


class Example(Artifact):
    array: np.ndarray
    boxes: dict[int, Box] | None = None
    data: bytes = b""


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.int64])
def test_artifacts_round_trip_with_little_overhead(dtype):
    array = np.arange(60_000).reshape(300, 200).astype(dtype).T[::2]
    example = Example(array=array, boxes={-3: Box(0, 0, np.float32(0.5), 1)}, data=b"\xff" * 999)
    data = serialize_artifact(example)
    assert len(data) < array.nbytes + 999 + 300
    _, loaded = deserialize_artifacts(io.BytesIO(2 * data), Example)
    np.testing.assert_array_equal(loaded.array, array, strict=True)
    assert loaded.array.flags.writeable
    assert (loaded.boxes[-3].width, loaded.data) == (0.5, example.data)


def test_pickled_arrays_are_refused():
    array, file = np.array([{}]), io.BytesIO()
    with pytest.raises(ValueError, match="allow_pickle"):
        serialize_artifact(Example(array=array))
    np.save(file, array)
    data = msgpack.packb({"array": msgpack.ExtType(1, file.getvalue())})
    with pytest.raises(ValueError, match="allow_pickle"):
        next(deserialize_artifacts(io.BytesIO(data), Example))


def test_lazy_sequence_retains_only_two_items():
    sequence = LazySequence(10, lambda index: np.array([index]))
    assert [item[0] for item in sequence[-3:]] == [7, 8, 9]
    references = [weakref.ref(item) for item in sequence]
    assert sum(reference() is not None for reference in references) == 2


@given(st.integers(0, 999), st.integers(-4, 6).filter(bool))
def test_dilation_and_erosion_match_euclidean_distances(seed, pixels):
    labels = np.random.default_rng(seed).choice(3, (3, 4), p=[0.6, 0.2, 0.2]).astype(np.uint8)
    labels = labels.repeat(5, 0).repeat(5, 1)
    result = FrameResult(0, labels, 1.0, measure_objects(labels, 1.0))
    points, values = np.argwhere(labels >= 0), labels.ravel()
    distances = cdist(points, points)
    if pixels > 0:
        to_label = np.array([distances[:, values == n].min(1, initial=np.inf) for n in (1, 2)])
        expected = (1 + to_label.argmin(0)) * (to_label.min(0) <= pixels)
    else:
        expected = values * ~((distances <= -pixels) & (values != values[:, None])).any(1)
    actual = Postprocessing(dilation_pixels=pixels).apply(result).labels
    np.testing.assert_array_equal(actual.ravel(), expected)


def test_warning_list_merges_adjacent_ranges_and_shares_the_cap_between_codes():
    warnings = WarningList()
    for index in range(1500):
        if index % 3:
            warnings.add("object_lost", "lost", index, index, 1)
    warnings.add("truncated", "truncated", 1499, 1499)
    result = warnings.to_list()
    assert len(result) == MAX_WARNING_COUNT
    assert [(item.first_frame, item.last_frame) for item in result[:2]] == [(1, 2), (4, 5)]
    assert result[-1].code == "truncated"
    assert result[-2].detail == "lost; 401 later object_lost warnings are omitted"
