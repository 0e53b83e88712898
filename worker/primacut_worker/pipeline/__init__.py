"""Runs the stages of a job, for the command line and for workers."""

from primacut_worker.pipeline.runner import Pipeline, StepOutcome
from primacut_worker.pipeline.store import ArtifactReader, ArtifactStore, DirectoryStore

__all__ = ["ArtifactReader", "ArtifactStore", "DirectoryStore", "Pipeline", "StepOutcome"]
