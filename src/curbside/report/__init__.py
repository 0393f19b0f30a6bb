"""The HTML report and the files beside it."""
