"""Open files with transparent compression, replace them atomically, and add their paths to errors."""

import bz2
import gzip
import lzma
import os
import shutil
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO, cast

from sparsemdp.errors import ModelError

FilePath = str | os.PathLike[str]

_COMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.open, compresslevel=6),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_TERMINATION_SIGNALS = [
    signal_number for signal_number in signal.Signals if signal_number.name in ("SIGTERM", "SIGHUP")
]


class FileError(ModelError):
    """A ModelError that already contains the file's path."""


def split_name(path: FilePath) -> tuple[str, str, str]:
    """Return the stem, format suffix and compression suffix, in their original case. Either suffix may be empty."""
    name = Path(path)
    compression = name.suffix if name.suffix.lower() in _COMPRESSORS else ""
    name = Path(name.stem) if compression else name
    return name.stem, name.suffix, compression


def get_format_suffix(path: FilePath) -> str:
    return split_name(path)[1].lower()


def find_sidecar(path: FilePath, stem: str, suffix: str) -> Path | None:
    """Return the file `stem + suffix` in the directory of `path`, compressed or not.

    Of several, the one with the compression of `path` takes precedence, and then the uncompressed one.
    """
    compressions = dict.fromkeys([split_name(path)[2], "", *_COMPRESSORS, *map(str.upper, _COMPRESSORS)])
    names = (stem + variant + compression for compression in compressions for variant in (suffix, suffix.upper()))
    return next(filter(Path.is_file, map(Path(path).with_name, names)), None)


def read_bytes(path: FilePath) -> bytes:
    with _COMPRESSORS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
        return cast(bytes, file.read())


def open_text(path: FilePath, encoding: str | None = None) -> TextIO:
    opener = _COMPRESSORS.get(Path(path).suffix.lower(), open)
    return cast(TextIO, opener(path, "rt", encoding=encoding or "utf-8-sig"))


@contextmanager
def add_path_to_errors(path: FilePath) -> Iterator[None]:
    """Convert errors about the file's contents to a FileError whose message starts with `path`."""
    try:
        yield
    except FileError:
        raise
    except ModelError as error:
        raise FileError(f"{path}: {error}") from error.__cause__
    except UnicodeError as error:
        raise FileError(f"{path}: {error}.\nSave the file as UTF-8 or, for a table, pass encoding=.") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None) is not None:  # An operating system error concerns access, not contents.
            raise
        raise FileError(f"{path}: the file is truncated or corrupt ({error}).") from error


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Run the block's `finally` clauses before a signal with the default disposition terminates the process."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # A second exception would interrupt the cleanup.
            raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # No other thread may install a handler.
    signal_numbers = [
        signal_number
        for signal_number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, handle_signal)
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])


@contextmanager
def write_atomically(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file that replaces `path` if the block succeeds, and is deleted otherwise."""
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device must not be replaced by a regular file.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    with _unwind_on_termination():
        try:
            if target.exists():
                open(target, "ab").close()  # A rename would ignore the target's write protection.
            with open(temporary_path, "xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_path, target)
        except OSError as error:
            if error.filename == str(temporary_path):
                raise OSError(error.errno, error.strerror, os.fspath(path)) from None
            raise
        finally:
            if os.path.lexists(temporary_path):
                temporary_path.unlink()


@contextmanager
def write_compressed_atomically(path: FilePath) -> Iterator[IO[bytes]]:
    """Like `write_atomically`, with the compression that the suffix of `path` selects."""
    compressor = _COMPRESSORS.get(Path(path).suffix.lower())
    with write_atomically(path) as file:
        if compressor is None:
            yield file
        else:
            with compressor(file, "wb") as compressed:
                yield compressed
