"""Orchestration: one module for each command, the run context and the run record."""
