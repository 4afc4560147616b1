"""Lets older tools install crfal; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
