"""Discrepancy weighting (Konstantinov and Lampert, 2019)."""
