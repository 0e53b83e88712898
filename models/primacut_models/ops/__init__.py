"""Stateless operations on images, masks and boxes."""
