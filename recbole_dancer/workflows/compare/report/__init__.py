"""A comparison as text for the terminal, as an HTML page, and as CSV and LaTeX tables."""
