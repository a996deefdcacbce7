"""The rating models. The registry imports every module here."""
