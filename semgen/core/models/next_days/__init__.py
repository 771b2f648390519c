"""The built-in backbones that predict the items of the days after a cutoff."""
