"""Networks, stored models and the runtime that runs them."""
