"""The little of PyTorch that a prompt needs."""

int32 = int


def tensor(values, dtype):
    return list(map(dtype, values))
