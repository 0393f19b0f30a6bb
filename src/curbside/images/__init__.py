"""All image decoding, preprocessing, augmentation and duplicate detection."""
