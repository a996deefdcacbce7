"""One reader for each input: a log, a catalogue, promotions, and another system's output."""
