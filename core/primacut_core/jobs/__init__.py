"""The job layer: records and their transitions, scheduling, and cleanup."""
