"""Writes the HTML reports. Each page is one file that needs no network and runs no script.

A page is a list of `components.Section`s. To add a section to the report of a run, write a function in `run_sections`
and add it to `run_page.SECTIONS`.
"""
