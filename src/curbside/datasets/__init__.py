"""This package turns a photo table into a dataset: it chooses labels, finds groups, splits and balances.

`build` runs those steps in order, and `dataset` holds and stores their result.
"""
