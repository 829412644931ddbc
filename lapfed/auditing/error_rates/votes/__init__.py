"""Infer items' true labels, and sources' error rates, from votes, inputs and gold labels.

`classes.infer_classes` and `ratings.infer_ratings` each take `votes.Votes` and give
`findings.Findings`. Nothing here imports more than NumPy and SciPy, so it starts at once.
"""
