"""The log, the catalogue, item ages, splits and the event store, in memory."""
