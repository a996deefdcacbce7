"""The models that this package adds to RecBole."""

FACTOR_MODELS = ("MF", "TMF", "TTF", "TTF++", "TMTF")
AVERAGE_MODELS = ("Avg", "T-Avg")
BAYES_MODEL = "BayesTMTF"
OWN_MODELS = (*AVERAGE_MODELS, *FACTOR_MODELS, BAYES_MODEL)
