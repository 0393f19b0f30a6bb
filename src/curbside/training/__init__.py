"""From a dataset to a calibrated model."""
