"""Real Spark writes, `serve --watch` is killed at random, and a real receiver judges the alerts.

PYTHONPATH=tests python -m killed_alerts FOLDER --seed 1 --statements 100
"""
