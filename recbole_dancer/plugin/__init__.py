"""The only importer of RecBole and torch. It has two adapters.

`fitting.py` makes a model of the core out of a RecBole class. `registration.py` gives RecBole's own
loop this package's models, fields, weighted trainers and evaluator.
"""
