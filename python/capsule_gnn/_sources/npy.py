"""Writes arrays and tensors as .npy files, a piece at a time."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._values import Error, is_instance
from .mapped import MappedFile

_HEADER_BYTES = 256
# NumPy's own headers are half as long, so this tells the files that we wrote.
START = b"\x93NUMPY\x01\x00" + struct.pack("<H", _HEADER_BYTES - 10)


def as_array(values: Any, shown: str) -> Any:
    """A NumPy array; or still a tensor, where converting all of it would take a copy."""
    if is_instance(values, "torch", "Tensor"):
        import torch

        if values.layout != torch.strided:
            raise Error(f"{shown} is sparse; give it dense, with to_dense()")
        values = torch.Tensor.as_subclass(values.as_tensor() if hasattr(values, "as_tensor") else values, torch.Tensor)
        if values.device.type != "cpu" or values.dtype == torch.bfloat16:
            return values.detach()
        values = values.detach().numpy()
    if isinstance(values, np.ma.MaskedArray):
        raise Error(f"{shown} is a masked array; give its gaps a value with filled(), such as NaN, or -1 for a class")
    if is_instance(values, "polars", "LazyFrame"):
        raise Error(f"{shown} is a LazyFrame; give its collect()")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        held = f"holds {array.dtype}" if array.ndim else f"is a {type(values).__name__}"
        raise Error(f"{shown} {held}; give a dense array of numbers, or put texts in a DataFrame")
    return array


def save(path: Path, array: Any, piece_bytes: int) -> None:
    """Takes what `as_array` gives. A map of a whole .npy file is linked."""
    is_numpy = isinstance(array, np.ndarray)
    if is_numpy and (mapped := MappedFile.behind(array)) and mapped.is_npy_of(array):
        try:
            return path.symlink_to(mapped.path)
        except OSError:  # Some file systems have no links.
            pass
    by_columns = is_numpy and array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
    write(path, pieces_of(array.T if by_columns else array, piece_bytes), array.shape, fortran_order=by_columns)


def write(path: Path, pieces: Iterable[NDArray[Any]], shape: Sequence[int], *, fortran_order: bool = False) -> None:
    """One length may be -1, for as many as come."""
    dtype: DTypeLike = np.int64
    count = 0
    with path.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for piece in pieces:
            file.write(np.ascontiguousarray(piece).data)
            dtype, count = piece.dtype, count + piece.size
        lengths = tuple(count // -math.prod(shape) if length == -1 else int(length) for length in shape)
        file.seek(0)
        file.write(header_of(dtype, lengths, fortran_order=fortran_order))


def header_of(dtype: DTypeLike, shape: tuple[int, ...], *, fortran_order: bool = False) -> bytes:
    fields = repr({"descr": np.dtype(dtype).str, "fortran_order": fortran_order, "shape": shape})
    return (START + fields.encode()).ljust(_HEADER_BYTES - 1) + b"\n"


def pieces_of(array: Any, piece_bytes: int) -> Iterator[NDArray[Any]]:
    """In the order of its rows, which are cut too if they are long."""
    return _read_in_turn(array, _cut(array if array.ndim else array.reshape(1), piece_bytes))


def rows_of(array: Any, count: int) -> Iterator[NDArray[Any]]:
    """Of an array or a range. An empty one gives one empty piece."""
    pieces = (array[first : first + count] for first in range(0, max(len(array), 1), count))
    if isinstance(array, range):
        return (np.arange(piece.start, piece.stop) for piece in pieces)
    return _read_in_turn(array, pieces)


def _read_in_turn(array: Any, pieces: Iterable[Any]) -> Iterator[NDArray[Any]]:
    is_large = isinstance(array, np.ndarray) and np.abs(array.strides) @ array.shape > 1 << 20
    mapped = MappedFile.behind(array) if is_large else None
    for piece in pieces:
        yield piece if isinstance(piece, np.ndarray) else _from_torch(piece)
        if mapped:
            mapped.release_pages()


def _cut(array: Any, piece_bytes: int) -> Iterator[Any]:
    if 0 in array.shape:
        return
    row_bytes = 8 * math.prod(array.shape[1:])
    if array.ndim > 1 and row_bytes > piece_bytes:
        for row in array:
            yield from _cut(row, piece_bytes)
        return
    if isinstance(array, np.ndarray):  # A few columns of a map bring in the pages of whole rows.
        row_bytes = max(row_bytes, abs(array.strides[0]))
    rows = max(piece_bytes // row_bytes, 1)
    for first in range(0, len(array), rows):
        yield array[first : first + rows]


def _from_torch(tensor: Any) -> NDArray[Any]:
    import torch

    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
