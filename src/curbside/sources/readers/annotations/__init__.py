"""The readers for the exports of annotation tools. `reader.FORMATS` lists the formats, which have a module each."""
