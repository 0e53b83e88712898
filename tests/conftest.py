import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from primacut import Client
from tests.support.clips import render_disc_frame, write_clip
from tests.support.cluster import LocalCluster
from tests.support.scenes import SyntheticScenes

# By default torch's idle threads spin, which is several times slower on shared cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if "PRIMACUT_TEST_DATA" not in os.environ:
        pytest.skip("PRIMACUT_TEST_DATA is not set")
    directory = Path(os.environ["PRIMACUT_TEST_DATA"]).resolve()
    assert (directory / "samples/truth.json").is_file(), f"{directory} is not the test data"
    return directory


@pytest.fixture(scope="session")
def scenes(data):
    return SyntheticScenes(data / "clips")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Six synthetic 426x240 frames at 24 fps: a textured disc on a plain background."""
    images = [render_disc_frame(index)[0] for index in range(6)]
    return write_clip(tmp_path_factory.mktemp("clip") / "horse.mp4", images)


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """420 frames of 192x108 at 24 fps: two chunks, with the boundary at frame 306.

    The disc is in frames 294 to 317. The others are black, which needs no inference.
    """
    shape = (108, 192)
    black = np.zeros((*shape, 3), np.uint8)
    images = [render_disc_frame(index, shape)[0] for index in range(24)]
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return write_clip(path, [black] * 294 + images + [black] * 102)


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("s3")) as cluster:
        cluster.start_s3()
        yield cluster.s3_environment


@pytest.fixture(scope="session")
def service(tmp_path_factory, s3_environment):
    """API, worker, Redis and S3, shared by the tests that break nothing."""
    with LocalCluster(tmp_path_factory.mktemp("service")) as cluster:
        cluster.use_s3(s3_environment, "s3://primacut/service")
        cluster.start_redis()
        cluster.start_api()
        cluster.start_worker()
        cluster.wait_until_ready()
        yield cluster


@pytest.fixture
def client(service):
    with Client(service.url, retry_seconds=0) as client:
        yield client


@pytest.fixture
def cluster(tmp_path):
    """Redis and local storage, for a test that starts the rest itself."""
    with LocalCluster(tmp_path) as cluster:
        cluster.start_redis()
        yield cluster
