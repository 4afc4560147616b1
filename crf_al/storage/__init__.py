"""A project's SQLite database. This package holds all SQL, in one module for each group of tables."""
