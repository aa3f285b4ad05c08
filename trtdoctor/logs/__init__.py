"""A crash log to findings."""
