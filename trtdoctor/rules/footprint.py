"""What an engine takes on one GPU. Weights and cache are computed; the rest is an estimate."""

from msgspec import Struct

from trtdoctor.engine.config import EngineConfig, positive
from trtdoctor.results import MemoryEstimate
from trtdoctor.rules.case import Case
from trtdoctor.rules.kv_cache import DTYPE_BYTES, Cache, cache_of, numbers_of

GIB = 1 << 30
_CUDA_CONTEXT = _DRIVER_RESERVE = GIB // 2
_WEIGHT_SHARE = 0.99  # a plan also holds kernels and a description of its layers
# Data-centre GPUs of these sizes have GDDR memory, and spend part of it on error correction.
_GDDR_SIZES = (16 * GIB, 24 * GIB, 48 * GIB)


class Footprint(Struct, frozen=True):
    file: str
    stored: int  # the plan of the largest rank, and its managed weights
    weights: int  # what of that stays on the GPU
    can_stream: bool
    other: int
    cache: Cache | None

    @property
    def least_weights(self) -> int:
        return int(self.weights * _WEIGHT_SHARE)

    def estimate(self, usable: int) -> MemoryEstimate:
        cache = self.cache
        if cache is None:
            return MemoryEstimate(gpu_bytes=usable, weights_bytes=self.weights, other_bytes=self.other)
        tokens = cache.tokens_in(usable - self.weights - self.other)
        return MemoryEstimate(
            gpu_bytes=usable,
            weights_bytes=self.weights,
            other_bytes=self.other,
            cache_bytes=tokens * cache.bytes_per_token,
            cache_bytes_per_token=cache.bytes_per_token,
            cache_fraction=cache.fraction,
            tokens=tokens,
            sequence_tokens=cache.sequence_tokens,
            sequences=tokens // cache.sequence_tokens,
        )


def footprint_of(case: Case) -> Footprint | None:
    """None unless the size of every rank's weights is known."""
    engine, config = case.engine, case.engine.config
    plans = engine.readable_plans
    managed = [file.file.size for file in engine.weights if file.purpose == "managed"] or [0] * len(plans)
    if not plans or not len(plans) == len(engine.plans) == len(managed) or any(plan.weights_stripped for plan in plans):
        return None
    sizes = [plan.declared_size or plan.file.size for plan in plans]
    rank = max(range(len(plans)), key=lambda rank: sizes[rank] + managed[rank])
    can_stream = bool(plans[rank].weight_streaming or (config and config.build.get("weight_streaming") is True))
    resident = min([1.0, *numbers_of(case, "gpu_weights_percent")]) if can_stream else 1.0
    # An encoder shares its decoder's GPUs.
    half = engine.other_half if config and config.role == "decoder" else None
    encoder = min((plan.file.size for plan in half.readable_plans), default=0) if half else 0
    return Footprint(
        file=plans[rank].file.path,
        stored=sizes[rank] + encoder + managed[rank],
        weights=int((sizes[rank] + encoder) * resident) + managed[rank],
        can_stream=can_stream,
        other=_CUDA_CONTEXT + (_buffers(config) if config else 0),
        cache=cache_of(case),
    )


def _buffers(config: EngineConfig) -> int:
    """Activations of one layer for a full batch of tokens, and logits."""
    limits, hidden, vocabulary = config.limits, config.hidden_size or 0, config.vocab_size or 0
    batch = limits["max_batch_size"] or 1
    packed = limits["max_num_tokens"] if config.plugins.get("remove_input_padding") else None
    tokens = packed or batch * (limits["max_input_len"] or 0)
    inner = positive(config.model.get("intermediate_size")) or 4 * hidden
    activations = tokens * (4 * hidden + 3 * inner // (config.tp or 1)) * DTYPE_BYTES.get(config.dtype or "", 2)
    rows = batch * (limits["max_beam_width"] or 1) + (tokens if config.build.get("gather_context_logits") else 0)
    return activations + rows * vocabulary * 4


def usable_memory(case: Case, size: int) -> int:
    """What CUDA offers on a GPU of that size. A plan built on such a GPU records the exact figure."""
    gpu, device = case.deployment.gpu, case.engine.plans[0].device
    assert gpu is not None
    if gpu.given == "local" or size % GIB:
        return max(size - _DRIVER_RESERVE, 1)
    if device and device.memory and device.sm == gpu.sm and 0.9 <= device.memory / size <= 1:
        return device.memory
    return int(size * (0.92 if gpu.data_center and size in _GDDR_SIZES else 0.985))
