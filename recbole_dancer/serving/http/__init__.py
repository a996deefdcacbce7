"""A saved model behind HTTP, with a store of the events that it is sent.

`launch.py` starts the workers. In each, a request passes `guard.py`, is checked against `bodies.py`
and is answered in `routes.py`. `live_model.py` keeps the worker's model level with `store.py`.
"""
