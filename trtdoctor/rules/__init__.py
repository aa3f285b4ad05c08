"""Judges an engine against a deployment. Rules see facts only: they read no file and print nothing."""
