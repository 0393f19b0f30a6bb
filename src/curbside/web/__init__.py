"""The two web apps, for labelling and for prediction, and the HTTP server that runs them."""
