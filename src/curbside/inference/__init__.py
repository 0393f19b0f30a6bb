"""Passes over photos whose results are cached by content."""
