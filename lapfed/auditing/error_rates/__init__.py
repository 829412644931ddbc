"""Estimate each source's share of wrong labels."""
