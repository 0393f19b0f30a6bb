"""Triage of car listings: which photos are usable, which view they show, and where the car is."""
