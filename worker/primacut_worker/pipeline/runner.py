"""From a video to masks. The command line runs the steps in order; workers distribute them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from primacut_core.errors import PrimacutError
from primacut_core.schemas.manifest import (
    MANIFEST_NAME,
    ManifestHeader,
    Model,
    format_mask_name,
    serialize_manifest,
)
from primacut_core.schemas.options import Options
from primacut_core.schemas.prompts import resolve_prompts
from primacut_core.stages import ANALYZE, INDEX, SEGMENT, TRACK, Stage, Step, list_steps
from primacut_core.video.chunks import PacketIndex
from primacut_core.video.source import Frame, Source
from primacut_models.methods.base import PromptError, TrackRequest
from primacut_models.methods.registry import AnyMethod, get_preset
from primacut_models.tracking.artifacts import ChunkAnalysis
from primacut_worker.layout import ChunkFrame, ChunkLayout, build_chunk_layout, read_frames_at
from primacut_worker.pipeline import artifacts
from primacut_worker.pipeline.artifacts import (
    JOB_INDEX_KEY,
    SEEK_INDEX_KEY,
    TIMELINE_KEY,
    ChunkFrames,
    JobIndex,
    MaskRecord,
    SeekIndex,
    Timeline,
)
from primacut_worker.pipeline.loader import MethodLoader, translate_setup_errors
from primacut_worker.pipeline.postprocessing import Postprocessing
from primacut_worker.pipeline.prompts import check_prompts, convert_prompts
from primacut_worker.pipeline.report import ReportBuilder
from primacut_worker.pipeline.scheduling import JobSchedule
from primacut_worker.pipeline.segmentation import ChunkSegmenter
from primacut_worker.pipeline.store import ArtifactReader, ArtifactStore, LazySequence

# `generate_records` returns control to its caller after this many frames for each thread.
RECORDS_PER_THREAD = 32


class StepOutcome(NamedTuple):
    frame_count: int = 0
    """The step's frames; for `index` an estimate of the job's, and for `track` the exact count."""
    chunk_count: int = 0
    first_frame: int = 0


@dataclass
class Pipeline:
    """One job. Steps share nothing but `artifacts`, so each can run in another process."""

    loader: MethodLoader
    options: Options
    open_source: Callable[[], Source]
    """Called at most once."""
    artifacts: ArtifactStore
    on_frame: Callable[[], object] = lambda: None
    """Called for each frame in `analyze` and in `segment`. It may raise, to stop the step."""
    on_progress: Callable[[], object] = lambda: None
    """Called during other long work. It may raise too."""
    source_digest: str | None = None
    parent: ArtifactReader | None = None
    """The retained artifacts of a succeeded job on the same source."""
    config: Any = None
    """The method's config, in place of the preset that `options.quality` names."""

    @cached_property
    def source(self) -> Source:
        return self.open_source()

    def generate_steps(self, last_stage: Stage = SEGMENT) -> Iterator[Step]:
        """Yield the steps up to `last_stage`. The caller must run each before taking the next."""
        yield Step(INDEX)
        stages = [ANALYZE, TRACK, SEGMENT]
        for stage in stages[: stages.index(last_stage) + 1]:
            yield from list_steps(stage, chunk_count=self._chunk_count)

    def run_step(self, step: Step) -> StepOutcome:
        """Run a step of `index`, `analyze`, `track` or `segment`."""
        if step.stage.scope == "chunk":
            return {ANALYZE: self.analyze, SEGMENT: self.segment}[step.stage](step.chunk_index)
        return {INDEX: self.index, TRACK: self.track}[step.stage]()

    def index(self) -> StepOutcome:
        """Scan the source's packets, divide them into chunks, and reject invalid prompts early."""
        check_prompts(self.options.prompts, self.source.info.width, self.source.info.height)
        packet_index = self.source.build_index(
            self.options.end, allow_truncated=self.options.allow_truncated
        )
        layout = build_chunk_layout(self.source, self.options, packet_index)
        first_index, frame_count = layout.first_index, layout.expected_frame_count
        resolve_prompts(self.options.prompts, first_index, first_index + frame_count - 1)
        self._job_index = JobIndex(
            video=self.source.info,
            layout=layout,
            analysis_key=self._compute_analysis_key(layout),
            truncation_detail=packet_index.truncation.detail if packet_index.truncation else None,
            skipped_file_names=list(self.source.skipped_file_names),
        )
        SEEK_INDEX_KEY.save(self.artifacts, SeekIndex(seek_points=list(packet_index.seek_points)))
        JOB_INDEX_KEY.save(self.artifacts, self._job_index)
        return StepOutcome(frame_count, len(layout.chunks), first_index)

    def analyze(self, chunk_index: int) -> StepOutcome:
        """Detect the chunk's shot boundaries, and let the method summarize it."""
        frames_key = artifacts.get_frames_key(chunk_index)
        if parent := self._compatible_parent:
            artifacts.get_analysis_key(chunk_index, ChunkAnalysis).copy(parent, self.artifacts)
            chunk = frames_key.load(parent)
        else:
            chunk = self._analyze_frames(chunk_index)
        frames_key.save(self.artifacts, chunk)
        return StepOutcome(len(chunk.frame_pts))

    def track(self) -> StepOutcome:
        """Number the frames and shots, and let the method plan each chunk."""
        chunks = list(self._load_lazily(artifacts.get_frames_key))
        first_index = self._job_index.layout.first_index
        schedule = JobSchedule(chunks, first_index, self.options, self._load_parent_timeline())
        if (prompts := schedule.list_prompts_to_track()) is not None:
            request = TrackRequest(
                prompts=convert_prompts(prompts, schedule.get_pts),
                prompt_mode=schedule.prompt_mode,
                read_frames=self.read_frames_at,
                on_progress=self.on_progress,
                skipped_shot_pts=schedule.find_skipped_shot_pts(),
            )
            self._save_plans(request)
        for chunk_index in range(self._chunk_count):
            self.on_progress()
            key = artifacts.get_schedule_key(chunk_index)
            key.save(self.artifacts, schedule.build_chunk_schedule(chunk_index))
        TIMELINE_KEY.save(self.artifacts, schedule.timeline)
        return StepOutcome(schedule.frame_count)

    def segment(self, chunk_index: int) -> StepOutcome:
        """Compute and store the chunk's final masks."""
        records = self._segment_chunk(chunk_index)
        with self._activate():
            return StepOutcome(
                artifacts.get_masks_key(chunk_index).save_all(self.artifacts, records)
            )

    def generate_records(self) -> Iterator[MaskRecord]:
        """After `track`, compute every frame's record without storing it.

        While the caller has control, no work runs and the libraries' thread counts are its own.
        """
        batch_size = RECORDS_PER_THREAD * self.loader.threads.count
        for chunk_index in range(self._chunk_count):
            records = self._segment_chunk(chunk_index)
            while True:
                with self._activate():
                    batch = list(islice(records, batch_size))
                yield from batch
                if len(batch) < batch_size:
                    break

    def archive(self, write_member: Callable[[str, Iterable[bytes]], object]) -> ManifestHeader:
        """Pass each mask and then the manifest to `write_member`, as a name and its parts."""
        timeline = TIMELINE_KEY.load(self.artifacts)
        report = ReportBuilder(self._job_index, timeline, self.options)
        # The warnings precede the frames in the manifest, but are known only after them.
        with TemporaryFile() as entries:
            for chunk_index in range(self._chunk_count):
                self.on_progress()
                for record in artifacts.get_masks_key(chunk_index).load_all(self.artifacts):
                    write_member(format_mask_name(record.entry.index), [record.png])
                    entries.write(record.entry.model_dump_json().encode() + b"\n")
                    report.add_record(record)
            header = self._build_header(timeline, report)
            entries.seek(0)
            write_member(MANIFEST_NAME, serialize_manifest(header, map(bytes.rstrip, entries)))
        return header

    @cached_property
    def layout(self) -> ChunkLayout:
        """The layout of a finished job, which is rebuilt only if it was not stored."""
        try:
            return self._job_index.layout
        except FileNotFoundError:  # Version 0.1 retained no artifacts.
            return build_chunk_layout(self.source, self.options)

    def read_frames(self) -> Iterator[Frame]:
        """Decode the job's range, for an export."""
        return self.layout.read_all_frames(self.source)

    def read_frames_at(self, ascending_pts: Iterable[int]) -> Iterator[ChunkFrame]:
        return read_frames_at(self.source, self._packet_index, ascending_pts, self.on_progress)

    def _analyze_frames(self, chunk_index: int) -> ChunkFrames:
        corrupt_pts = []

        def read_frames() -> Iterator[ChunkFrame]:
            for frame in self._job_index.layout.read_chunk(self.source, chunk_index):
                if not frame.is_overlap:
                    self.on_frame()
                    if frame.source_frame.is_corrupt:
                        corrupt_pts.append(frame.pts)
                yield frame

        method = self._method
        with self._activate():
            analysis = method.analyze(
                read_frames(), self._config, object_count=self.options.objects
            )
        artifacts.get_analysis_key(chunk_index, method.analysis_type).save(self.artifacts, analysis)
        return ChunkFrames(
            frame_pts=analysis.frame_pts,
            shot_start_pts=analysis.shot_start_pts,
            corrupt_pts=corrupt_pts,
        )

    def _save_plans(self, request: TrackRequest) -> None:
        method = self._method
        analyses = self._load_lazily(lambda i: artifacts.get_analysis_key(i, method.analysis_type))
        with self._activate():
            plans = method.track(analyses, self._config, request, object_count=self.options.objects)
            for chunk_index, plan in zip(range(self._chunk_count), plans, strict=True):
                artifacts.get_plan_key(chunk_index, method.plan_type).save(self.artifacts, plan)

    def _segment_chunk(self, chunk_index: int) -> Iterator[MaskRecord]:
        """Load what the chunk needs; the iterator that it returns must run inside `_activate`."""
        schedule = artifacts.get_schedule_key(chunk_index).load(self.artifacts)
        if any(span.action == "segment" for span in schedule.spans):
            method = self._method
            plan = artifacts.get_plan_key(chunk_index, method.plan_type).load(self.artifacts)
        # A hardware decoder conceals errors differently from the one that `analyze` used.
        source, gpu_index = self.source, self.loader.gpu_index
        if gpu_index is not None and not schedule.corrupt_pts:
            source = source.with_gpu_decoder(gpu_index)
        masks_key = artifacts.get_masks_key(chunk_index)
        segmenter = ChunkSegmenter(
            schedule=schedule,
            source=source,
            frames=self._job_index.layout.read_chunk(source, chunk_index),
            segment_shot=lambda frames: method.segment(frames, plan, self._config),
            parent_records=masks_key.load_all(self.parent) if self.parent else iter(()),
            postprocessing=Postprocessing.from_options(self.options),
            palette=self.options.has_palette_masks,
            threads=self.loader.threads,
            on_progress=self.on_progress,
        )
        return self._report_frames(segmenter.generate_records())

    def _report_frames(self, records: Iterable[MaskRecord]) -> Iterator[MaskRecord]:
        for record in records:
            self.on_frame()
            yield record

    def _load_lazily(self, get_key: Callable[[int], Any]) -> Sequence[Any]:
        def load_item(chunk_index: int) -> Any:
            self.on_progress()
            return get_key(chunk_index).load(self.artifacts)

        return LazySequence(self._chunk_count, load_item)

    def _load_parent_timeline(self) -> Timeline | None:
        if (parent := self._compatible_parent) is None:
            return None
        return TIMELINE_KEY.load(parent)

    def _build_header(self, timeline: Timeline, report: ReportBuilder) -> ManifestHeader:
        video, method_name = self._job_index.video, self.options.method
        return ManifestHeader(
            source=video.name,
            source_digest=self.source_digest,
            options=self.options,
            model=Model(name=method_name, hash=self.loader.get_model_hash(method_name)),
            width=video.width,
            height=video.height,
            shots=timeline.shots,
            warnings=report.warnings.to_list(),
            summary=report.summary,
        )

    def _compute_analysis_key(self, layout: ChunkLayout) -> str:
        options = self.options
        model_hash = self.loader.get_model_hash(options.method)
        inputs = model_hash, self._config, options.objects, options.allow_truncated, layout
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    @contextmanager
    def _activate(self) -> Iterator[None]:
        """The context in which a method runs."""
        video = self._job_index.video
        try:
            with (
                translate_setup_errors(),
                self.loader.threads.activate((video.height, video.width)),
            ):
                yield
        except PromptError as error:
            raise PrimacutError("invalid_option", f"prompts: {error}") from None

    @cached_property
    def _job_index(self) -> JobIndex:
        return JOB_INDEX_KEY.load(self.artifacts)

    @cached_property
    def _packet_index(self) -> PacketIndex:
        return PacketIndex((), SEEK_INDEX_KEY.load(self.artifacts).seek_points)

    @cached_property
    def _compatible_parent(self) -> ArtifactReader | None:
        if self.parent is None:
            return None
        try:
            parent_index = JOB_INDEX_KEY.load(self.parent)
        except FileNotFoundError:
            return None
        return self.parent if parent_index.analysis_key == self._job_index.analysis_key else None

    @property
    def _chunk_count(self) -> int:
        return len(self._job_index.layout.chunks)

    @property
    def _method(self) -> AnyMethod:
        return self.loader.load_method(self.options.method)

    @property
    def _config(self) -> Any:
        return self.config or get_preset(self.options.method, self.options.quality)
