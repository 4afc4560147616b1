"""`python -m crf_al` is the crfal command."""

from crf_al.cli import main

main()
