"""RecBole inside this package's own verbs: a RecBole class is trained, scored and saved here."""
