"""The segmentation methods: a config dataclass and the stages of each."""
