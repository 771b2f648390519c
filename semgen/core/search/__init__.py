"""The parts of a search that all decoders share."""
