"""Scores a trained model and draws findings from the scores. Nothing in this package trains a model."""
