"""The backbone protocols, and the built-in backbones."""
