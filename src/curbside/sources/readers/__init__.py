"""This package has one reader for each input format. `sources.read.READERS` lists them in the order they are tried."""
