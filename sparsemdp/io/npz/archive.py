"""Read index ranges of the vectors in an uncompressed .npz file.

`numpy.load` can neither read a range nor validate a declared size against the file size before it allocates.
"""

import io
import os
import struct
import tokenize
import zipfile
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.runtime import arrays

_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the name and of the extra field.
_MAX_HEADER_BYTES = 4096
_CHUNK_BYTES = 1 << 20  # Each chunk is checksummed while it is in the cache.
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
_HEADER_ERRORS = (ValueError, KeyError, IndexError, TypeError, SyntaxError, tokenize.TokenError, struct.error)


class _VectorInfo(NamedTuple):
    dtype: np.dtype[Any]
    length: int
    header_start: int
    data_start: int


class NpzArchive:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._file_size = file.seek(0, os.SEEK_END)
        try:
            with zipfile.ZipFile(file) as archive:
                self._members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as cause:
            raise ModelError(f"the file is truncated, or is not an .npz file ({cause}).") from cause

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def get_length(self, name: str) -> int:
        return self._read_vector_info(name).length

    def read_vector(self, name: str, dtype: DTypeLike | None, index_range: range | None = None) -> NDArray[Any]:
        """Return a vector, or an index range of it. The checksum is verified only for a complete vector."""
        vector = self._read_vector_info(name)
        index_range = range(vector.length) if index_range is None else index_range
        if dtype is not None and vector.dtype != dtype:
            raise ModelError(f"{name} is corrupt: its dtype is {vector.dtype}, expected {np.dtype(dtype)}.")
        if not 0 <= index_range.start <= index_range.stop <= vector.length:
            raise ModelError(
                f"{name} is corrupt: it has {vector.length} entries, expected at least {index_range.stop}."
            )
        self._file.seek(vector.header_start)
        checksum = zlib.crc32(self._file.read(vector.data_start - vector.header_start))
        self._file.seek(vector.data_start + index_range.start * vector.dtype.itemsize)
        content = arrays.allocate(len(index_range) * vector.dtype.itemsize, np.uint8).data
        for start in range(0, len(content), _CHUNK_BYTES):
            chunk = content[start : start + _CHUNK_BYTES]
            if self._file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                raise ModelError(f"the file ends inside {name}.")
            checksum = zlib.crc32(chunk, checksum)
        if len(index_range) == vector.length and checksum != self._members[name].CRC:
            raise ModelError(f"{name} is corrupt: its checksum does not match.")
        return np.frombuffer(content, vector.dtype)

    def _read_vector_info(self, name: str) -> _VectorInfo:
        if name not in self._members:
            raise ModelError(f"the array {name} is missing.")
        member = self._members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            raise ModelError(f"{name} is compressed. Store the arrays with numpy.savez, not savez_compressed.")
        if not 0 <= member.header_offset <= self._file_size - member.file_size:
            raise ModelError(f"{name} declares {member.file_size:,} bytes, which exceeds the file size.")
        try:
            self._file.seek(member.header_offset)
            header_start = self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
            # numpy trusts the declared header length, so it reads from a bounded buffer.
            header = io.BytesIO(self._file.read(_MAX_HEADER_BYTES))
            (length,), _, dtype = _HEADER_READERS[np.lib.format.read_magic(header)](header)
        except _HEADER_ERRORS as cause:
            raise ModelError(f"{name} is corrupt: its header does not describe a vector ({cause}).") from cause
        if dtype.hasobject:
            raise ModelError(f"{name} contains pickled objects, which are never read.")
        if dtype.shape or not dtype.itemsize or header.tell() + length * dtype.itemsize != member.file_size:
            raise ModelError(f"{name} declares {length:,} entries of {dtype}, but has {member.file_size:,} bytes.")
        return _VectorInfo(dtype, length, header_start, header_start + header.tell())
