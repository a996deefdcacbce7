"""Opening a log as a request asks, and training, testing and tuning models on it."""
