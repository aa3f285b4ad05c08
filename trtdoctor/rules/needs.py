"""What an engine asks of its GPUs, and the build settings that ask no more than a deployment has."""

from collections.abc import Iterator

from trtdoctor.matrix.catalog import Matrix
from trtdoctor.matrix.rows import QuantizationRow
from trtdoctor.results import Quantization
from trtdoctor.rules.case import Case


def features(
    dtype: str | None, quantization: Quantization, matrix: Matrix
) -> Iterator[tuple[str, str, QuantizationRow | None]]:
    """What an engine asks of a GPU: each feature's name, its key in config.json, and its row if it has one."""
    if dtype and dtype != "float32":
        yield dtype, "dtype", matrix.quantization(dtype)
    if quantization.weights:
        yield quantization.weights, "quant_algo", matrix.quantization(quantization.weights)
    if cache := quantization.kv_cache:
        yield f"a KV cache in {cache}", "kv_cache_quant_algo", matrix.quantization(f"kv_cache:{cache}")


def settings_that_fit(case: Case) -> list[str]:
    """Without these, a rebuild for this deployment's GPUs would be refused."""
    config, gpu, count = case.engine.config, case.deployment.gpu, case.deployment.gpu_count
    if config is None:
        return []
    settings = [
        f"{key}={'float16' if key == 'dtype' else 'none'}"
        for _, key, row in features(config.dtype, config.quantization, case.matrix)
        if gpu and row and gpu.sm < row.min_sm
    ]
    if count and config.world_size and count < config.world_size:
        smaller = max(size for size in range(1, count + 1) if config.world_size % size == 0)
        settings += [f"tp_size={smaller}", *(["pp_size=1"] if config.pp != 1 else [])]
    return settings
