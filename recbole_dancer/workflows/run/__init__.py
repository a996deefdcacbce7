"""`run`: train one model, tuned if asked, and test it."""
