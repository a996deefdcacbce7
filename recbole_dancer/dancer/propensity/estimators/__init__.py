"""One file per family of propensity estimators. The registry imports them all."""
