"""Positive-unlabeled (PU) bootstrapping of a dictionary, after Zhang et al. (2020)."""
