"""The one search for settings, comparisons of tuned models, the cache of fits, and workers."""
