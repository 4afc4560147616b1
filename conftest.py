"""Tests run as the command does in a terminal: with one BLAS thread, and open to Ctrl-C."""

import os
import signal

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores SIGINT, and the commands that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The hub client's HTTP library raises OverflowError for a timeout of more than 2**31 milliseconds.
if "HF_HUB_ETAG_TIMEOUT" in os.environ:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ["HF_HUB_ETAG_TIMEOUT"]), 600))
