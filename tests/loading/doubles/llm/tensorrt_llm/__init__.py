"""A stand-in for TensorRT-LLM."""

__version__ = "0.17.0.post1"


def mpi_rank():
    return 0
