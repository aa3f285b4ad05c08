"""A Triton model repository, as Triton will find it."""
