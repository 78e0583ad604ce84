"""Read the members of a UMB tar archive as typed vectors, and validate their lengths against the index."""

import gzip
import io
import itertools
import json
import lzma
import os
import posixpath
import tarfile
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.io.files import FilePath
from sparsemdp.io.offsets import check_offsets
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask

# The format identifies its compression by magic number. `tarfile` would not verify the checksum at the stream's end.
_DECOMPRESSORS = {b"\x1f\x8b\x08": gzip.decompress, b"\xfd7z": lzma.decompress}


class UmbArchive:
    def __init__(self, path: FilePath) -> None:
        with open(path, "rb") as file:
            if decompress := _DECOMPRESSORS.get(file.peek(3)[:3]):
                content = decompress(file.read())
                self._members = _map_members(io.BytesIO(content), memoryview(content))
            else:
                buffer = arrays.allocate(os.fstat(file.fileno()).st_size, np.uint8).data
                byte_count = file.readinto(buffer)
                file.seek(0)
                self._members = _map_members(file, buffer[:byte_count])
        try:
            self.index = json.loads(bytes(self._get_member("index.json")))
        except (ValueError, RecursionError) as cause:
            raise ModelError(f"index.json cannot be read: {cause}") from cause

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def read_vector(self, name: str, dtype: DTypeLike, length: int) -> NDArray[Any]:
        content = self._get_member(name)
        expected_size = length * np.dtype(dtype).itemsize
        if len(content) != expected_size:
            raise ModelError(f"{name} has {len(content):,} bytes, but index.json requires {expected_size:,}.")
        vector = np.frombuffer(content, dtype)
        return vector if vector.flags.aligned else vector.copy()

    def read_offsets(self, name: str, group_count: int, total: int) -> Int64Array:
        if name not in self and group_count == total:
            return np.arange(total + 1)
        offsets = self.read_vector(name, "<i8", group_count + 1)
        check_offsets(offsets, total, name)
        return offsets

    def read_bitset(self, name: str, length: int) -> Mask:
        if name not in self:
            return np.zeros(length, np.bool_)
        packed = self.read_vector(name, np.uint8, -(-length // 64) * 8)
        return np.unpackbits(packed, count=length, bitorder="little").view(np.bool_)

    def read_numbers(self, name: str, type_name: str, bit_count: int, length: int) -> Float64Array:
        """Read doubles or rationals, or degenerate intervals of them. A `bit_count` of 0 selects the default size."""
        base_type = type_name.removesuffix("-interval")
        bound_count = 1 if base_type == type_name else 2
        bit_count = bit_count or (64 if base_type == "double" else 128) * bound_count
        if base_type == "double" and bit_count == 64 * bound_count:
            values = self.read_vector(name, "<f8", length * bound_count)
        elif base_type == "rational" and bit_count % (128 * bound_count) == 0:
            content = self.read_vector(name, np.uint8, length * bit_count // 8)
            values = _convert_rationals(content, bit_count // (16 * bound_count), name)
        else:
            raise ModelError(f"{name} has the type {type_name} of {bit_count} bits, expected doubles or rationals.")
        if bound_count == 2 and (has_width := values[::2] != values[1::2]).any():
            lower, upper = values.reshape(-1, 2)[has_width.argmax()]
            raise ModelError(f"{name} contains the interval [{lower}, {upper}]. Interval models are not supported.")
        return np.ascontiguousarray(values[::bound_count])

    def read_strings(self, directory: str, length: int) -> list[str]:
        content = bytes(self._get_member(f"{directory}/strings.bin"))
        offsets = self.read_offsets(f"{directory}/string-mapping.bin", length, len(content))
        return [content[start:stop].decode() for start, stop in itertools.pairwise(offsets.tolist())]

    def _get_member(self, name: str) -> memoryview:
        if name not in self:
            raise ModelError(f"{name} is missing.")
        return self._members[name]


def _map_members(file: IO[bytes], content: memoryview) -> dict[str, memoryview]:
    """Return a zero-copy view into `content`, the bytes of `file`, for each regular member."""
    members = {}
    previous_stop = 0
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                start, stop = member.offset_data, member.offset_data + member.size
                if member.issparse() or not previous_stop <= start <= stop <= len(content):
                    raise tarfile.ReadError(f"{member.name} declares {member.size:,} bytes")
                previous_stop = stop
                if member.isfile():
                    members[posixpath.normpath(member.name).lstrip("/")] = content[start:stop]
            # An absent member denotes zeros, so truncation at a member boundary must be detected.
            if content[archive.offset : archive.offset + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("the end-of-archive marker is missing")
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError, OSError, MemoryError) as cause:
        raise ModelError(f"the file is truncated, or is not a tar archive ({cause}).") from cause
    return members


def _convert_rationals(content: NDArray[np.uint8], integer_size: int, name: str) -> Float64Array:
    """Return the quotients of signed numerators and unsigned denominators of `integer_size` bytes each."""
    if not len(content):
        return np.empty(0)
    if integer_size == 8:
        numerators, denominators = content.view("<i8")[::2], content.view("<u8")[1::2]
        if denominators.all():
            return np.asarray(numerators / denominators)
    rationals, inverse = np.unique(content.view(f"V{2 * integer_size}"), return_inverse=True)
    try:
        quotients = [
            int.from_bytes(rational[:integer_size], "little", signed=True)
            / int.from_bytes(rational[integer_size:], "little")
            for rational in rationals.tolist()
        ]
    except ArithmeticError as cause:
        raise ModelError(f"{name} contains a rational that cannot be converted to float64: {cause}.") from cause
    return np.asarray(np.array(quotients)[inverse])
