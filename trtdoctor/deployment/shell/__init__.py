"""Follows a shell script without running it."""
