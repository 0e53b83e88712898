"""Scoring masks against the ground truth."""
