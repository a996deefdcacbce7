"""One fit: resolving its settings, checking its limits, training, and exporting the model."""
