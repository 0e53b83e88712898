"""The peer for prompts: SAM 2.1 tiny in transformers' own predictor, at 512 pixels in float32."""

from functools import cache, partial
from itertools import islice

import cv2
import numpy as np
import torch
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

from benchmarks.datasets import Clip
from benchmarks.stages import measure_seconds
from primacut_models.modeling.dinov2 import IMAGENET_MEAN, IMAGENET_STD
from primacut_models.weights import SAM2_TINY
from tests.support.video_io import read_images

INPUT_SIZE = 512
# The prompted frame and the two most recent.
MEMORY_FRAME_COUNT = 3
TIMED_FRAME_COUNT = 3


@cache
def load_model() -> Sam2VideoModel:
    config = Sam2VideoConfig(memory_attention_rope_feat_sizes=[INPUT_SIZE // 16] * 2)
    config.image_size = config.prompt_encoder_config.image_size = INPUT_SIZE
    config.vision_config.backbone_feature_sizes = [[INPUT_SIZE // n] * 2 for n in (4, 8, 16)]
    model = Sam2VideoModel.from_pretrained(SAM2_TINY.locate().parent, config=config)
    model.num_maskmem = MEMORY_FRAME_COUNT
    return model


def normalize_image(image: np.ndarray) -> torch.Tensor:
    return ((torch.from_numpy(image).permute(2, 0, 1) / 255 - IMAGENET_MEAN) / IMAGENET_STD)[0]


def measure_frame_seconds(clip: Clip) -> float:
    """Return the time that tracking all of the clip's objects takes, once the memory is full."""
    model, masks = load_model(), next(clip.read_ground_truth())
    session = Sam2VideoInferenceSession(dtype=torch.float32)
    session.obj_with_new_inputs = list(range(len(masks)))
    for label, mask in enumerate(masks):
        resized = torch.from_numpy(cv2.resize(mask.view(np.uint8), (INPUT_SIZE, INPUT_SIZE)))
        session.add_mask_inputs(session.obj_id_to_idx(label), 0, resized.float()[None, None])
    seconds = []
    for image in islice(read_images(clip.video), MEMORY_FRAME_COUNT + TIMED_FRAME_COUNT):
        frame = normalize_image(cv2.resize(image, (INPUT_SIZE, INPUT_SIZE)))
        seconds.append(measure_seconds(partial(model, session, frame=frame)))
    return float(np.mean(seconds[MEMORY_FRAME_COUNT:]))
