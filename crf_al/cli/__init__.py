"""The crfal command: options and output around the library, and the only layer that prints."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    # The matrices are small, so BLAS threads only compete with joblib's workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The default threshold of 700 allocations would repeatedly scan millions of objects that form no cycles.
    gc.set_threshold(200_000, 20, 100)
    # Freeing a large block raises glibc's mmap threshold, so that smaller arrays reuse memory instead of new pages.
    bytes(30 * 2**20)
    # Like Ctrl-C, SIGTERM then stops the workers and removes temporary files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A file or a pipe would otherwise get the locale's code page, which lacks characters and is invalid for JSON.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Imported after the threshold is raised, which spares the imports their garbage collections.
    from crf_al.cli.root import crfal

    try:
        crfal(prog_name="crfal")
    finally:
        gc.freeze()  # Skips the final collection at interpreter exit.
