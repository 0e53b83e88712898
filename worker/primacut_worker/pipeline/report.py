"""A job's warnings and summary, accumulated from its frames in one pass."""

from collections import Counter, defaultdict
from itertools import chain, zip_longest

from primacut_core.schemas.manifest import (
    LOW_CONFIDENCE_THRESHOLD,
    MAX_WARNING_COUNT,
    JobSummary,
    JobWarning,
)
from primacut_core.schemas.options import Options
from primacut_worker.pipeline.artifacts import JobIndex, MaskRecord, Timeline

MAX_NAME_COUNT = 50


class WarningList:
    """Merges adjacent ranges, and holds at most `MAX_WARNING_COUNT` of each code."""

    def __init__(self) -> None:
        self._by_code: dict[str, list[JobWarning]] = defaultdict(list)
        self._total_counts: Counter[str] = Counter()
        self._latest: dict[tuple[str, str], JobWarning] = {}

    def add(
        self, code: str, detail: str, first_frame: int, last_frame: int, label: int | None = None
    ) -> None:
        """Ranges with one `code` and `detail` must be added in ascending order."""
        latest = self._latest.get((code, detail))
        if latest and first_frame <= latest.last_frame + 1:
            latest.last_frame = last_frame
            return
        warning = self._latest[code, detail] = JobWarning(
            code=code, detail=detail, label=label, first_frame=first_frame, last_frame=last_frame
        )
        self._total_counts[code] += 1
        if self._total_counts[code] <= MAX_WARNING_COUNT:
            self._by_code[code].append(warning)

    def to_list(self) -> list[JobWarning]:
        """Return the warnings in frame order. Codes share the cap, so that none is crowded out."""
        interleaved = chain.from_iterable(zip_longest(*self._by_code.values()))
        kept = [warning.model_copy() for warning in interleaved if warning][:MAX_WARNING_COUNT]
        omitted_counts = self._total_counts - Counter(warning.code for warning in kept)
        for warning in reversed(kept):
            if count := omitted_counts.pop(warning.code, 0):
                warning.detail += f"; {count} later {warning.code} warnings are omitted"
        return sorted(kept, key=lambda warning: warning.first_frame)


class ReportBuilder:
    """Takes every record of a job, in order."""

    def __init__(self, job_index: JobIndex, timeline: Timeline, options: Options) -> None:
        self.warnings = WarningList()
        self.summary = JobSummary(
            frame_count=0, empty_frame_count=0, low_confidence_frame_count=0, object_count=0
        )
        self._shots, self._shot_index = timeline.shots, 0
        self._unprompted_shot_indices = set(timeline.unprompted_shot_indices)
        is_automatic = not options.prompts or options.prompt_mode == "correct"
        self._requested_count = options.objects if is_automatic and options.objects > 1 else 0
        self._found_labels: set[int] = set()
        self._final_labels: set[int] = set()
        first_frame, last_frame = timeline.shots[0].first_frame, timeline.shots[-1].last_frame
        if job_index.truncation_detail:
            self.warnings.add("truncated", job_index.truncation_detail, last_frame, last_frame)
        if names := job_index.skipped_file_names:
            detail = f"these files are not used as frames: {', '.join(names[:MAX_NAME_COUNT])}"
            if len(names) > MAX_NAME_COUNT:
                detail += f" and {len(names) - MAX_NAME_COUNT} more"
            self.warnings.add("skipped_files", detail, first_frame, last_frame)

    def add_record(self, record: MaskRecord) -> None:
        entry, summary = record.entry, self.summary
        summary.frame_count += 1
        summary.empty_frame_count += not entry.objects
        summary.low_confidence_frame_count += entry.confidence < LOW_CONFIDENCE_THRESHOLD
        if record.is_corrupt:
            detail = "the source has corrupt data here; the decoder concealed the errors"
            self.warnings.add("corrupt_frames", detail, entry.index, entry.index)
        for label in record.lost_labels:
            detail = f"object {label} was expected but not found; a prompt can correct this"
            self.warnings.add("object_lost", detail, entry.index, entry.index, label)
        self._found_labels.update(record.found_labels)
        self._final_labels.update(item.label for item in entry.objects or ())
        if entry.index == self._shots[self._shot_index].last_frame:
            self._finish_shot()

    def _finish_shot(self) -> None:
        shot, found_count = self._shots[self._shot_index], len(self._found_labels)
        if self._shot_index in self._unprompted_shot_indices:
            detail = "the masks are empty, because prompt_mode is select and the shot has no prompt"
            self.warnings.add("no_prompt", detail, shot.first_frame, shot.last_frame)
        if found_count < self._requested_count:
            detail = f"found {found_count} of the {self._requested_count} objects requested"
            code = "object_count_below_requested"
            self.warnings.add(code, detail, shot.first_frame, shot.last_frame)
        self.summary.object_count = max(self.summary.object_count, len(self._final_labels))
        self._found_labels, self._final_labels = set(), set()
        self._shot_index += 1
