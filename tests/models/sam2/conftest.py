from dataclasses import replace

import pytest

from primacut_core.settings import Settings
from primacut_models.methods.base import InferenceContext
from primacut_models.methods.sam2.prompt_segmenter import PromptSegmenter, PromptSegmenterConfig
from primacut_models.ops.parallel import FrameThreadPool


@pytest.fixture(scope="session")
def context():
    return InferenceContext("cpu", FrameThreadPool(1), Settings().cache_directory, None)


@pytest.fixture(scope="session")
def segmenter(context):
    return PromptSegmenter(context)


@pytest.fixture(scope="session")
def small_segmenter(context):
    """A ninth of the cost, and enough for synthetic shapes."""
    config = replace(PromptSegmenterConfig(), input_size=224, roi_input_size=224)
    return PromptSegmenter(context, config)
