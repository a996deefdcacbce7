"""A saved model behind HTTP, with a store of the events that it is sent."""
