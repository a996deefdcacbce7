"""The dataset, the loaders and the sampler that RecBole gets when the plugin is active."""
