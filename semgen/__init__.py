"""Nightly candidate pools by semantic-ID generative retrieval. The Python API is `semgen.api`."""
