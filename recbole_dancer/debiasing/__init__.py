"""The losses, their weights, and the corrections that go with them."""
