"""The steps of each command, in a module named after it.

`store` gives access to the workspace's folder. `prepare`, `fit` and `publish` are the three steps that every command
which trains a model shares.
"""
