"""The only importer of RecBole: thin adapters over the array code below it."""
