"""Reaching the torch module behind a fit, which the package keeps to itself."""

from types import SimpleNamespace

import pytest

from recbole_dancer.plugin.fitting import fit as fitting


def trained_in_recbole(experiment, model, overrides=None):
    with pytest.MonkeyPatch.context() as patch:
        caught, model_of = [], fitting.model_of
        patch.setattr(fitting, "model_of", lambda *own: caught.extend(own) or model_of(*own))
        fit = experiment.fit(model, overrides)
    return SimpleNamespace(fit=fit, module=caught[0], dataset=caught[1])
