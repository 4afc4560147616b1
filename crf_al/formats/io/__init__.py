"""Streams, tables, JSON values and validation, shared by the record and dictionary formats."""
