"""Builds an object's memory from its masks in sampled frames."""

from collections.abc import Sequence

import numpy as np

from primacut_models.methods.csnet.shot_frames import (
    MemoryEntry,
    ObjectTrack,
    SamplePrediction,
    ShotFrames,
)


def build_memory(shot: ShotFrames, track: ObjectTrack, indices: Sequence[int]) -> list[MemoryEntry]:
    """Return the entries for the samples with these ascending `indices`, all of them in `track`."""
    config = shot.config
    prompt_indices = select_nearest_prompts(shot, track, indices[len(indices) // 2])
    candidates = [index for index in indices if not track[index].is_prompt]
    # The best frame from each part of the span, so that the memory holds several poses.
    groups = np.array_split(np.array(candidates, int), config.memory_entry_count)
    selected = [max(each.tolist(), key=lambda i: track[i].score) for each in groups if len(each)]
    images = {index: shot.read_image(index) for index in [*prompt_indices, *selected]}
    exact_indices = [index for index in images if not track[index].is_rough]
    exact = list(
        shot.backend.map_batches(lambda i: shot.build_entry(images[i], track[i]), exact_indices)
    )

    predictions: dict[int, SamplePrediction] = {}
    priors = {index: track[index].mask for index in selected if track[index].is_rough}

    def refine_mask(index: int) -> SamplePrediction:
        others = [each.to_entry() for i, each in predictions.items() if i != index]
        # Alone, an entry from gap filling may show one part, and would reject the rest.
        entries = [each for each in exact if others or each.is_prompt]
        prior = priors[index]
        return shot.predict_mask(images[index], prior.box, [*entries, *others], prior)

    for _ in range(1 + config.memory_refinement_count * (len(images) > 1)):
        shot.on_progress()
        refined = list(shot.backend.map_batches(refine_mask, list(priors)))
        predictions = {i: each for i, each in zip(priors, refined, strict=True) if each.mask.any()}
        priors |= {i: mask for i, each in predictions.items() if (mask := each.to_mask())}
    return [*exact, *(each.to_entry() for each in predictions.values())]


def select_nearest_prompts(shot: ShotFrames, track: ObjectTrack, index: int) -> list[int]:
    """Return the indices of the prompts that the memory holds near the sample at `index`."""
    prompt_indices = (i for i, tracked in track.items() if tracked.is_prompt)
    return sorted(prompt_indices, key=lambda i: abs(i - index))[: shot.config.prompt_entry_count]
