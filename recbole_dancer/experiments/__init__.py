"""A request, the log that it opens, and the models that are trained on that log."""
