"""Loading, querying and updating a trained model, with neither torch nor RecBole.

`recommender.py` has the public methods. One request takes these steps:

1. `arguments.py` turns the ids that the caller passed, in whichever form, into lists of text.
2. `request.py` turns those and the options into indices: who asks when, and what may be listed.
   It calls `histories.py` for passed events, and `catalogue_rules.py` for rules on the catalogue.
3. `lists.py` has the model score the items, and selects the lists. `explanations.py` explains them.

`batches.py` reads the rows of an update, and `http/` is the server.
"""
