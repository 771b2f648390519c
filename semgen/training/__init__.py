"""Samples clicks, trains the built-in backbones, and compares them with the champion."""
