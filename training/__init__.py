"""Trains CSNet and writes the weights that ship. See docs/model-card.md."""
