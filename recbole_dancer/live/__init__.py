"""A log that grows after the fit, and what can be read off it as of any moment."""
