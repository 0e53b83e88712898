"""Decisions that span a shot: its boundaries, its objects' identities, and which are primary."""
