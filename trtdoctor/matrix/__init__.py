"""Loads compat_matrix/ and resolves the names of targets and GPUs."""
