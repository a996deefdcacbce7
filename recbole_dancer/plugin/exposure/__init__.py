"""`debias: dancer` for RecBole's rankers and users' own, which need not know of it.

A user is taken to choose item i at time t in proportion to e_i(t) * exp(score), where e_i(t) is the
item's exposure. Training takes the exposure out, and recommending puts a forecast of it back.

    sampling.py   estimates exposure from the rows near in time, and draws negatives by it
    softmax.py    adds its logarithm to the logits of a model that has a full softmax instead
    scoring.py    adds the forecast to a module's own `predict` and `full_sort_predict`

In our own verbs and in saved models, `rankers/with_forecast.py` adds the forecast.
"""
