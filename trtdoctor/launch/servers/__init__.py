"""One module for each server: what it runs, with which settings and files."""
