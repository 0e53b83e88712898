"""The bytes that a job fetches from its source, when each step runs on another worker."""

from collections import Counter
from functools import partial

import av
import numpy as np
import pytest

from primacut_core.jobs.step_transitions import complete_step
from primacut_core.jobs.workers import WorkerInfo
from primacut_core.stages import EXPORT
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.tasks.heartbeat import Heartbeat
from primacut_worker.tasks.steps import StepExecutor
from tests.support.jobs import submit_job

FRAME_COUNT = 1800


def write_padded_video(path, container_options):
    """Black frames, which need no inference, padded to 16 MB by constant-bitrate filler."""
    rate_control = "nal-hrd=cbr:bitrate=2200:vbv-maxrate=2200:vbv-bufsize=500"
    options = {"preset": "ultrafast", "g": "30", "x264-params": rate_control}
    with av.open(path, "w", container_options=container_options) as output:
        stream = output.add_stream("libx264", rate=30, options=options)
        stream.cctx.height = stream.cctx.width = 32
        for _ in range(FRAME_COUNT):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        output.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "container_options"),
    [
        ("fragmented.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("no-cues.mkv", {"live": "1"}),
        ("stream.flv", {}),
    ],
)
def test_masks_read_source_five_times_at_most_and_export_twice(
    cluster, tmp_path, name, container_options
):
    path, services = write_padded_video(tmp_path / name, container_options), cluster.services()
    file_size = path.stat().st_size
    assert file_size > 15 * 10**6
    job = submit_job(services, path, quality="fast", formats="preview")
    read, read_ratios = services.storage.read, Counter()

    def read_and_count(key, *byte_range):
        data = read(key, *byte_range)
        if key.endswith("/source"):
            read_ratios["export" if claim.step.stage == EXPORT else "masks"] += (
                len(data) / file_size
            )
        return data

    services.storage.read = read_and_count
    executor = StepExecutor(services.storage, MethodLoader(services.settings))
    worker = WorkerInfo(name="worker", model_hashes={"csnet": "hash"})
    while claimed := services.scheduler.claim_next_step(worker):
        record, claim = claimed
        with Heartbeat(services.store, claim, lambda: False) as heartbeat:
            result = executor.run_step(record, claim, heartbeat)
        executor.release_job()
        transition = partial(complete_step, settings=services.settings, claim=claim, result=result)
        record, _ = services.store.update(job.id, transition)
    assert (record.status, record.frames_total) == ("succeeded", FRAME_COUNT)
    assert 2 <= read_ratios["masks"] <= 5
    assert 0.9 <= read_ratios["export"] <= 2
