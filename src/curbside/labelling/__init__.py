"""Tasks, their labels, and what to ask a person next."""
