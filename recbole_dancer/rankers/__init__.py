"""The models that rank items. The registry imports every module here."""
