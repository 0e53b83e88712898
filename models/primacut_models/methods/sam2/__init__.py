"""SAM 2.1: prompts to masks, foreground to instances, and the `sam2` tracking method."""
