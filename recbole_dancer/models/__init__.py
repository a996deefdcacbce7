"""The contract, the registry, and one file or folder per model, on arrays."""
