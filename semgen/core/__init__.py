"""Backbones, the trie and the searches. Imports torch and NumPy, and no other semgen package."""
