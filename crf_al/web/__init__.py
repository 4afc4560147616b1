"""The review page, the report, and the tagger over HTTP."""
