"""An experiment, the search for settings, the contest, its journal, and workers."""
