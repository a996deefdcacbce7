"""The model contract and registry, the rule for what may be recommended, and saving."""
