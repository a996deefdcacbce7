"""`drift`: how offline scores change with the date of the test, plain and reweighted.

`workflow.py` has the steps, and `settings.py` the options. `leave_one_out.py` scores trained models
on the log as it stood at a date. Those scores cannot say which model is better, so `backtest.py`
also tests the models on later dates. `result.py` is what the caller gets.
"""
