"""`evaluate`: lists or predictions of another system, scored as our own are."""
