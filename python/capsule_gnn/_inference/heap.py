"""Keeps freed tensors from staying resident.

glibc often fails to reuse a freed block for the next aligned one, so chunk after chunk can grow its heap to several
times what is live.
"""

import ctypes
import mmap
from pathlib import Path

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_STATISTICS = Path("/proc/self/statm")


class HeapTrimmer:
    """Trimmed pages must be faulted in again, so it trims only once the process has grown by `slack_bytes`."""

    def __init__(self, slack_bytes: int) -> None:
        self._slack_bytes = slack_bytes
        self._limit = 0

    def trim_if_grown(self) -> None:
        if _malloc_trim and _resident_bytes() > self._limit:
            _malloc_trim(ctypes.c_size_t(0))
            self._limit = _resident_bytes() + self._slack_bytes


def _resident_bytes() -> int:
    return int(_STATISTICS.read_bytes().split()[1]) * mmap.PAGESIZE
