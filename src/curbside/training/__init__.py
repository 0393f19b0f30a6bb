"""Trains a calibrated model on a dataset. `train.train_model` is the entry point."""
