"""Hugging Face models as backbones."""
