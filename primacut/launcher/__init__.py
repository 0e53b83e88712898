"""Starts and supervises the processes of `primacut serve`."""
