"""The labelling and prediction apps."""
