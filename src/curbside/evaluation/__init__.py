"""Predictions, scores and findings."""
