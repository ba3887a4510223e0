"""The file behind a memory map. The kernel is asked, since a view or a tensor does not remember it, and the name that
NumPy keeps may have passed to another file."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHARED_MAP = re.compile(rb"^(\w+)-(\w+) ...s (\w+) \S+ \d+ +(.+)$", re.MULTILINE)


@dataclass(frozen=True)
class MappedFile:
    path: Path
    begin: int
    end: int
    file_offset: int

    @staticmethod
    def behind(array: NDArray[Any]) -> MappedFile | None:
        """Only a shared map counts: a private one may differ from its file."""
        address = array.ctypes.data
        for begin, end, offset, name in _SHARED_MAP.findall(Path("/proc/self/maps").read_bytes()):
            if int(begin, 16) <= address < int(end, 16):
                path = Path(os.fsdecode(name))
                return MappedFile(path, int(begin, 16), int(end, 16), int(offset, 16)) if path.is_file() else None
        return None

    def is_npy_of(self, array: NDArray[Any]) -> bool:
        try:
            with self.path.open("rb") as file:
                np.lib.format.read_magic(file)  # Before np.load, which opens other kinds of file too.
            whole = np.load(self.path, mmap_mode="r")
        except (OSError, ValueError):
            return False
        place = array.ctypes.data - self.begin + self.file_offset
        return (whole.offset, whole.dtype, whole.shape, whole.strides) == (
            place,
            array.dtype,
            array.shape,
            array.strides,
        )

    def release_pages(self) -> None:
        """Pages that were read count as resident until then. No content is lost, since the map is shared."""
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(self.begin), ctypes.c_size_t(self.end - self.begin), mmap.MADV_DONTNEED
        )
