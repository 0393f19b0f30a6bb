"""Boxes, usability and views of car photos."""
