"""Labels, groups and the split."""
