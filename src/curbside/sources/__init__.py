"""This package lists the photos of a source in a photo table, downloads and scans them, and finds their duplicates.

`photo_table` declares the table's columns, and `read` lists the readers, one for each input format.
"""
