"""Save, load and query a model, with neither torch nor RecBole."""
