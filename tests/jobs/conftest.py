import pytest

from primacut import segment
from tests.support.jobs import get_label_bytes


@pytest.fixture(scope="package")
def expected_long_clip_labels(long_clip):
    """The masks of `long_clip` at `quality=fast`, from the local pipeline."""
    return get_label_bytes(segment(long_clip, quality="fast"))
