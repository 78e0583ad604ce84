class Block:
    """Writable memory, which returns to its pool when the block is collected."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

class MemoryPool:
    """A private mapping on huge pages, which is unmapped after the pool and all its blocks are collected."""

    def __init__(self, capacity: int) -> None:
        """Map at least `capacity` bytes. Requires `mmap.MADV_HUGEPAGE`."""

    def allocate(self, byte_count: int) -> Block | None:
        """Return the lowest free pages that hold `byte_count` bytes, or None if the pool is full or closed."""

    def close(self) -> None:
        """Return the free pages to the system, and from now on those of each collected block."""
