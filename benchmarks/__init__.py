"""Accuracy, speed and load, beside peers. docs/performance.md has the commands and figures."""
