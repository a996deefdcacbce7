"""Capture the torch module that a fit trains, which the package does not expose."""

from types import SimpleNamespace

import pytest

from recbole_dancer.plugin.fitting import fit as fitting


def trained_in_recbole(experiment, model, overrides=None):
    """Fit `model` in RecBole's loop, and return the fit with its torch module and dataset."""
    trained = SimpleNamespace()
    model_of = fitting.model_of

    def spy(module, dataset):
        trained.module = module
        trained.dataset = dataset
        return model_of(module, dataset)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "model_of", spy)
        trained.fit = experiment.fit(model, overrides)
    return trained
