"""Trainers, which fit committees and final models to a corpus and its reviews."""
