"""Readers of deployment files. Each turns its format into containers or pins, and judges nothing."""
