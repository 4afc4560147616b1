#!/usr/bin/env python3
"""Runs the crfal command from a checkout."""

from crf_al.cli import main

if __name__ == "__main__":
    main()
