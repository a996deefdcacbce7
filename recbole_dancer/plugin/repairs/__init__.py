"""Repairs to RecBole 1.2, applied in memory. docs/guide/recbole.md lists them.

Each module has an `apply()` that installs its repairs. A function whose first parameter is
`original` replaces one of RecBole's through `patching.wrap`, and gets that function there.
"""
