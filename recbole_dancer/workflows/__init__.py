"""Sequences of runs, returning plain results."""
