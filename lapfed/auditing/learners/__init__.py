"""Fit a model for each fold, so that every row is judged by one that never saw it."""
