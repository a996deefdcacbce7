"""`reproduce`: the DANCER paper's tables and figures, beside the published ones."""
