"""Network definitions: `nn.Module`s only."""
