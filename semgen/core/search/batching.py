"""The batch size and the float32 precision on a device."""

import torch

# A CPU is fastest when a step's scores fit in its cache, so these limits ignore free memory.
_CPU_MAX_SCORES = 7 << 20
_CPU_MAX_CACHE_CELLS = 3 << 24
_CPU_MAX_USERS = 256
_GPU_MEMORY_SHARE = 1 / 8  # of the free memory, as several tasks may share the device
_GPU_MAX_USERS = 1 << 14
_BYTES_PER_SCORE = 24  # including the copies that a step makes
_OUT_OF_MEMORY_TEXTS = ("CPUAllocator", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


def estimate_batch_size(device: torch.device, score_count: int, cache_cells: int) -> int:
    """Return the number of users in a batch on `device`.

    Each user needs `score_count` scores in a step, and `cache_cells` elements in the model's cache.
    """
    if device.type == "cpu":
        user_count = min(_CPU_MAX_SCORES // score_count, _CPU_MAX_CACHE_CELLS // cache_cells)
        return max(min(user_count, _CPU_MAX_USERS), 1)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    bytes_per_user = score_count * _BYTES_PER_SCORE + cache_cells * 4
    user_count = int(free_bytes * _GPU_MEMORY_SHARE) // bytes_per_user
    return max(min(user_count, _GPU_MAX_USERS), 1)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is an allocation failure.

    On a CPU torch raises `RuntimeError`, and for CUDA's own allocations `torch.AcceleratorError`.
    """
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


def disable_tf32(device: torch.device) -> None:
    """Turn off TF32 for the process if `device` is a GPU. It would move scores by about 1e-3."""
    if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        torch.set_float32_matmul_precision("highest")
