"""Typed settings, and how they are read from files and from the command line."""
