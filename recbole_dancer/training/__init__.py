"""One fit: its settings in full, its limits, the loop of an array model, and what comes out."""
