"""Numbers a job's frames and shots, and decides which shots the method must segment."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

from primacut_core.schemas.manifest import Shot
from primacut_core.schemas.options import Options
from primacut_core.schemas.prompts import Prompt, resolve_prompts
from primacut_worker.layout import build_empty_range_error
from primacut_worker.pipeline.artifacts import ChunkFrames, ChunkSchedule, ShotSpan, Timeline
from primacut_worker.pipeline.postprocessing import Postprocessing


class JobSchedule:
    """Joins the chunks' frame lists. A position counts frames from the job's first."""

    def __init__(
        self,
        chunks: Sequence[ChunkFrames],
        first_index: int,
        options: Options,
        parent: Timeline | None,
    ) -> None:
        """`parent` is the timeline of a job with the same analysis, whose masks can be reused."""
        self._chunks, self._first_index = chunks, first_index
        self._pts = [pts for chunk in chunks for pts in chunk.frame_pts]
        if not self._pts:
            raise build_empty_range_error()
        self._chunk_edges = list(accumulate((len(chunk.frame_pts) for chunk in chunks), initial=0))
        starts = {bisect_left(self._pts, pts) for chunk in chunks for pts in chunk.shot_start_pts}
        self._shot_edges = sorted({0, *starts, len(self._pts)})

        self.prompt_mode: Literal["select", "correct"] = (
            "select" if options.prompts and options.prompt_mode == "select" else "correct"
        )
        self._shot_prompts: list[list[Prompt]] = [[] for _ in self._shot_edges[1:]]
        last_index = first_index + self.frame_count - 1
        for prompt in resolve_prompts(options.prompts, first_index, last_index):
            position = (prompt.frame_index or 0) - first_index
            self._shot_prompts[bisect_right(self._shot_edges, position) - 1].append(prompt)

        self.timeline = self._build_timeline(options)
        # Postprocessing cannot be undone, so the parent's must be this job's or none.
        reusable = (self.timeline.postprocessing, Postprocessing())
        self._parent = parent if parent and parent.postprocessing in reusable else None

    @property
    def frame_count(self) -> int:
        return len(self._pts)

    def get_pts(self, frame_index: int) -> int:
        return self._pts[frame_index - self._first_index]

    def list_prompts_to_track(self) -> list[Prompt] | None:
        """Return the prompts of the shots that the method segments; None if it segments none."""
        shots = [
            prompts
            for shot_index, prompts in enumerate(self._shot_prompts)
            if self._choose_action(shot_index) == "segment"
        ]
        return [prompt for prompts in shots for prompt in prompts] if shots else None

    def find_skipped_shot_pts(self) -> set[int]:
        """Return the first `pts` of the shots that the method does not segment."""
        starts = enumerate(self._shot_edges[:-1])
        return {self._pts[start] for i, start in starts if self._choose_action(i) != "segment"}

    def build_chunk_schedule(self, chunk_index: int) -> ChunkSchedule:
        chunk_start, chunk_stop = self._chunk_edges[chunk_index : chunk_index + 2]
        spans = []
        first_shot_index = bisect_right(self._shot_edges, chunk_start) - 1
        for shot_index in range(first_shot_index, bisect_left(self._shot_edges, chunk_stop)):
            shot_start, shot_stop = self._shot_edges[shot_index : shot_index + 2]
            start, stop = max(shot_start, chunk_start), min(shot_stop, chunk_stop)
            if start < stop:
                span = ShotSpan(
                    action=self._choose_action(shot_index),
                    first_index=self._first_index + start,
                    frame_pts=self._pts[start:stop],
                    shot_start_pts=self._pts[shot_start],
                    shot_last_pts=self._pts[shot_stop - 1],
                )
                spans.append(span)
        parent = self._parent or self.timeline
        return ChunkSchedule(
            spans=spans,
            corrupt_pts=set(self._chunks[chunk_index].corrupt_pts),
            needs_postprocessing=parent.postprocessing != self.timeline.postprocessing,
            needs_encoding=parent.has_palette_masks != self.timeline.has_palette_masks,
        )

    def _choose_action(self, shot_index: int) -> Literal["segment", "reuse", "empty"]:
        if self._is_unprompted(shot_index):
            return "empty"
        digest = self.timeline.prompt_digests[shot_index]
        is_unchanged = self._parent and self._parent.prompt_digests[shot_index] == digest
        return "reuse" if is_unchanged else "segment"

    def _is_unprompted(self, shot_index: int) -> bool:
        return self.prompt_mode == "select" and not self._shot_prompts[shot_index]

    def _build_timeline(self, options: Options) -> Timeline:
        edges = [self._first_index + position for position in self._shot_edges]
        shots = [Shot(first_frame=start, last_frame=stop - 1) for start, stop in pairwise(edges)]
        return Timeline(
            chunk_edges=[self._first_index + position for position in self._chunk_edges],
            shots=shots,
            prompt_digests=list(map(self._hash_prompts, self._shot_prompts)),
            unprompted_shot_indices=list(filter(self._is_unprompted, range(len(shots)))),
            postprocessing=Postprocessing.from_options(options),
            has_palette_masks=options.has_palette_masks,
        )

    def _hash_prompts(self, prompts: list[Prompt]) -> str:
        text = self.prompt_mode + "".join(prompt.model_dump_json() for prompt in prompts)
        return hashlib.sha256(text.encode()).hexdigest()[:32]
