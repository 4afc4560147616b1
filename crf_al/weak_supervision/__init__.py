"""Weak supervision: label sources, their noise filters, and the features and partial labels from their matches."""
