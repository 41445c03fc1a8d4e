"""A generated month of a lake's ordinary history, with planted incidents, to judge rules by.

PYTHONPATH=tests python -m months --seed 401 --months 20
"""
