"""The questions that `compare` answers with yes, no or unclear.

`audit.py` asks about the log alone. `debiasing.py` and `exposure.py` ask about the tested models,
and `evidence.py` says how far the test rows can be trusted to answer. `promotions.py` asks about
the saved model. A new finding needs its key in `workflow.FINDING_ORDER`, and its question in
`workflows/reports/questions.py`.
"""
