"""The only decoding and augmentation."""
