"""An experiment, the search for settings, the contest, its cache, and workers."""
