"""Finding photos in folders, archives, tables and arrays, and finding their copies."""
