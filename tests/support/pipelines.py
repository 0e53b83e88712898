"""Runs the pipeline with a color-threshold method, whose masks a test can predict exactly."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import cv2
import numpy as np

from primacut_core.schemas.manifest import MANIFEST_NAME, Manifest, decode_mask, format_mask_name
from primacut_core.schemas.options import parse_options
from primacut_core.settings import Settings
from primacut_core.stages import is_retained_artifact
from primacut_core.video.opening import open_path
from primacut_models.methods.base import FrameResult, PromptError
from primacut_models.methods.results import measure_objects
from primacut_models.tracking.artifacts import Artifact, ChunkAnalysis, list_shot_starts
from primacut_models.tracking.shot_detection import ShotScanner
from primacut_worker.pipeline import DirectoryStore, Pipeline
from primacut_worker.pipeline.loader import MethodLoader

HEIGHT, WIDTH = 72, 128
# x, y, width, height. The red square is label 1, and the green one is label 2.
RED_BOX, GREEN_BOX = (16, 24, 16, 16), (80, 24, 24, 24)
CONFIDENCES = {1: 0.9, 2: 0.5}


def render_shot(seed, frame_count, *, red=True, green=True):
    """Return identical frames of a gray texture, which differs for each `seed`."""
    texture = np.random.default_rng(seed).integers(30, 220, (HEIGHT // 4, WIDTH // 4), np.uint8)
    image = cv2.cvtColor(cv2.resize(texture, (WIDTH, HEIGHT)), cv2.COLOR_GRAY2RGB)
    for is_visible, box, color in (red, RED_BOX, (255, 0, 0)), (green, GREEN_BOX, (0, 255, 0)):
        if is_visible:
            cv2.rectangle(image, box, color, -1)
    return [image] * frame_count


class ThresholdPlan(Artifact):
    shot_starts: list[int]
    boxes: list[tuple[int, int, tuple[int, int, int, int]]]
    """The pts, label and box of each prompt."""


class ThresholdMethod:
    """Labels red and green pixels, and fills a prompt's box throughout the prompt's shot."""

    analysis_type, plan_type = ChunkAnalysis, ThresholdPlan

    def __init__(self, threads):
        self.threads, self.frame_counts, self.requests = threads, Counter(), []

    def analyze(self, frames, config, *, object_count):
        analysis = ShotScanner(frames, self.threads).finish()
        self.frame_counts["analyze"] += len(analysis.frame_pts)
        return analysis

    def track(self, analyses, config, request, *, object_count):
        self.requests.append(request)
        for prompt in request.prompts:
            if prompt.negative_points:
                raise PromptError(f"label {prompt.label} is absent in frame {prompt.frame_index}")
        boxes = [(prompt.pts, prompt.label, prompt.box) for prompt in request.prompts if prompt.box]
        plan = ThresholdPlan(shot_starts=list_shot_starts(analyses), boxes=boxes)
        return (plan for _ in analyses)

    def segment(self, frames, plan, config):
        for frame in frames:
            if not frame.is_overlap:
                self.frame_counts["segment"] += 1
                yield self._segment_frame(frame, plan)

    def _segment_frame(self, frame, plan):
        red, green, _ = np.moveaxis(frame.to_rgb(frame.shape).astype(int), 2, 0)
        labels = ((red - green > 128) + 2 * (green - red > 128)).astype(np.uint8)
        for pts, label, box in plan.boxes:
            if len(set(np.searchsorted(plan.shot_starts, [pts, frame.pts], "right"))) == 1:
                cv2.rectangle(labels, box, label, -1)
        objects = tuple(
            item._replace(confidence=CONFIDENCES.get(item.label, 1.0))
            for item in measure_objects(labels, 0)
        )
        confidence = min((item.confidence for item in objects), default=1.0)
        lost_labels = () if (labels == 1).any() else (1,)
        return FrameResult(frame.pts, labels, confidence, objects, lost_labels)


@dataclass
class FinishedJob:
    pipeline: Pipeline
    method: ThresholdMethod
    members: dict[str, bytes] = field(default_factory=dict)

    @property
    def manifest(self):
        return Manifest.model_validate_json(self.members[MANIFEST_NAME])

    def read_labels(self, frame_index):
        return decode_mask(self.members[format_mask_name(frame_index)])

    def list_warnings(self):
        warnings = json.loads(self.members[MANIFEST_NAME])["warnings"]
        return [(w["code"], w["label"], w["first_frame"], w["last_frame"]) for w in warnings]


def run_job(directory, video, *, parent=None, use_real_method=False, **option_values):
    """Run each step in a new `Pipeline`, as separate workers do."""
    loader = MethodLoader(Settings(device="cpu", threads=2))
    method = ThresholdMethod(loader.threads)
    if not use_real_method:
        loader.load_method = lambda _name: method
    options, store = parse_options(option_values), DirectoryStore(Path(mkdtemp(dir=directory)))

    def build_pipeline():
        parent_store = parent and parent.pipeline.artifacts
        return Pipeline(
            loader, options, lambda: open_path(video, loader.settings), store, parent=parent_store
        )

    for step in build_pipeline().generate_steps():
        build_pipeline().run_step(step)
    job = FinishedJob(build_pipeline(), method)
    build_pipeline().archive(lambda name, parts: job.members.update({name: b"".join(parts)}))
    for path in store.directory.iterdir():
        if not is_retained_artifact(path.name):
            path.unlink()
    return job
