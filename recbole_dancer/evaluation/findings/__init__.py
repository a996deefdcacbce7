"""What a log says before any model is trained: age effects, campaigns and drift."""
