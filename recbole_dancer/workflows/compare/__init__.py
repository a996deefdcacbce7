"""`compare`: audit a log, tune and compare models on it, and keep the best."""
