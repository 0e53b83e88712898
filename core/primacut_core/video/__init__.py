"""The video reader: frames as a player displays them. `opening` has the entry points."""
