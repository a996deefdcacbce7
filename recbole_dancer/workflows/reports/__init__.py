"""What the verbs share to present their results: in a terminal, a notebook or an HTML page."""
