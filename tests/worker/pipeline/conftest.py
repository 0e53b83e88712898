from functools import partial

import av
import pytest

from tests.support.pipelines import HEIGHT, WIDTH, render_shot, run_job


@pytest.fixture(scope="package")
def video(tmp_path_factory):
    """Lossless, with shots from frames 0, 10 and 30. The red square is absent in 14 to 16."""
    second_shot = render_shot(1, 4) + render_shot(1, 3, red=False) + render_shot(1, 13)
    path = tmp_path_factory.mktemp("pipeline") / "shots.mp4"
    with av.open(path, "w") as output:
        options = {"qp": "0", "g": "12", "sc_threshold": "0"}
        stream = output.add_stream("libx264", rate=10, options=options)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = HEIGHT, WIDTH, "yuv444p"
        for image in render_shot(0, 10) + second_shot + render_shot(2, 10, green=False):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        output.mux(stream.encode(None))
    return path


@pytest.fixture
def run(tmp_path, video, monkeypatch):
    """Runs a job on `video`, in chunks that start at frames 0, 18 and 30."""
    monkeypatch.setattr("primacut_core.video.chunks.CHUNK_FRAME_COUNT", 12)
    return partial(run_job, tmp_path, video, objects=2)
