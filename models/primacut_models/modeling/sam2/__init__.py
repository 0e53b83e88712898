"""SAM 2.1 tiny as four stateless programs, which take any input size and export quickly.

transformers' modules do neither. Attribute names are those of its checkpoint, and a test holds the
results to its predictor's. `S` is the input size in pixels, a multiple of 32, and `G` is S / 16.
"""
