"""Capture the torch module that a fit trains, which the package does not expose."""

from types import SimpleNamespace

import pytest

from recbole_dancer.plugin.fitting import fit as fitting


def trained_in_recbole(experiment, model, overrides=None):
    """Fit `model` in RecBole's loop, and return the fit with its torch module and dataset."""
    trained = SimpleNamespace()
    wrap_module = fitting.wrap_module

    def spy(module, dataset):
        trained.module = module
        trained.dataset = dataset
        return wrap_module(module, dataset)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "wrap_module", spy)
        trained.fit = experiment.fit(model, overrides)
    return trained
