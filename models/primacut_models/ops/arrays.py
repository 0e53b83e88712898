"""The type of the arrays in code that runs on either backend."""

from typing import Any

# A NumPy array, or a torch tensor on the backend's device.
type Array = Any
