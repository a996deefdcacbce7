"""The keys that the plugin adds to a RecBole config for itself. Checkpoints store these names."""

# Whether the run uses a model, key or metric of the plugin.
IS_ACTIVE = "dancer_active"
# Whether the plugin only adds metrics, and leaves the split and the training to RecBole.
ONLY_ADDS_METRICS = "dancer_observes"
# Whether lists leave out seen items. RecBole's `repeatable` is always true for a sequence model.
EXCLUDES_SEEN_ITEMS = "dancer_new_items_only"
# Whether `debias` is met by modelling exposure. Otherwise, as in older checkpoints, by weights.
CORRECTS_EXPOSURE = "dancer_corrects_exposure"
# The release, model and split for which a dataset was loaded. A cache is reused only if it matches.
CACHE_STAMP = "dancer_loaded_for"
# The name, size and time of each of the dataset's files. A cache is reused only if it matches.
SOURCE_STAMP = "source_stamp"
