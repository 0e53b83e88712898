"""`csnet`: decides once for each shot what its objects are, and segments them in every frame."""

from collections.abc import Iterable, Iterator, Sequence

from primacut_models.methods.backends import load_backend
from primacut_models.methods.base import FrameResult, InferenceContext, TrackRequest
from primacut_models.methods.csnet.analyze import analyze_chunk
from primacut_models.methods.csnet.artifacts import CSNetAnalysis, CSNetPlan
from primacut_models.methods.csnet.config import CSNetConfig
from primacut_models.methods.csnet.segment import segment_frames
from primacut_models.methods.csnet.track import Timeline, VideoTracker
from primacut_models.ops.frames import Frame

PROGRAMS = ("csnet", "temporal_fusion")


class CSNetMethod:
    analysis_type = CSNetAnalysis
    plan_type = CSNetPlan

    def __init__(self, context: InferenceContext) -> None:
        self.backend = load_backend(context, PROGRAMS)
        self._context = context

    def analyze(
        self, frames: Iterable[Frame], config: CSNetConfig, *, object_count: int
    ) -> CSNetAnalysis:
        return analyze_chunk(frames, config, object_count, self.backend, self._context.threads)

    def track(
        self,
        analyses: Sequence[CSNetAnalysis],
        config: CSNetConfig,
        request: TrackRequest,
        *,
        object_count: int,
    ) -> Iterator[CSNetPlan]:
        return VideoTracker(
            Timeline(analyses),
            config,
            request,
            object_count,
            self._context,
            self.backend,
        ).plan_chunks()

    def segment(
        self, frames: Iterable[Frame], plan: CSNetPlan, config: CSNetConfig
    ) -> Iterator[FrameResult]:
        return segment_frames(frames, plan, config, self.backend)
