"""The resource limits of Linux control groups, which containers and batch systems set."""

import os
from collections.abc import Iterator
from pathlib import Path

CGROUP_MOUNT_PATH = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")


def read_cgroup_limits(
    controller: str, v2_filenames: list[str], v1_filenames: list[str], mount_path: Path, membership_path: Path
) -> Iterator[list[int]]:
    """Yield the integers in the cgroup v2 or v1 limit files, for this process's group and each ancestor."""
    for line in read_text_or_empty(membership_path).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root_directory, filenames = f"{mount_path}", v2_filenames
        elif controller in controllers.split(","):
            root_directory, filenames = f"{mount_path}/{controller}", v1_filenames
        else:
            continue
        # In a container, the process's group is mounted at the root regardless of its path.
        names = [name for name in group.split("/") if name]
        for depth in range(len(names) + 1):
            directory = "/".join([root_directory, *names[:depth]])
            tokens = [
                token for filename in filenames for token in read_text_or_empty(f"{directory}/{filename}").split()
            ]
            if len(tokens) >= len(filenames) and all(map(str.isdigit, tokens)):  # Unlimited is "max" or "-1".
                yield [int(token) for token in tokens]


def read_text_or_empty(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
