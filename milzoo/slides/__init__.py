"""From whole-slide images to tiles, features and tile labels."""
