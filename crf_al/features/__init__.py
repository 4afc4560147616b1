"""Feature extractors, and the matrices and emission scores that are computed from them."""
