"""Repair, as a strategy and for a training loop of your own."""
