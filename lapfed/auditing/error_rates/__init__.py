"""Estimate each source's share of wrong labels.

`from_votes` compares it with other sources and gold labels, by the model in `votes`. A source that
shares few items is compared with a model's outputs, in `from_probabilities` or `from_residuals`.
"""
