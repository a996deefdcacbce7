"""The plugin's models, as RecBole model classes. docs/method.md gives their notation."""
