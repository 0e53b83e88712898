"""`csnet`: CSNet with a memory of each object in the shot."""
