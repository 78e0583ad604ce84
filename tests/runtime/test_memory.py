import pytest

from sparsemdp.runtime.memory import get_available_bytes


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, 600 * 1024),
        ("0::/", {"memory.max": "4096"}, 4096),
        ("0::/batch/job", {"batch/job/memory.max": "max", "batch/memory.max": "8192"}, 8192),
        ("4:memory:/batch/job", {"memory/batch/job/memory.limit_in_bytes": "2048"}, 2048),
        ("4:memory:/seen/from/outside", {"memory/memory.limit_in_bytes": "1024"}, 1024),
    ],
)
def test_get_available_bytes_respects_cgroup_limit(tmp_path, membership, files, expected):
    meminfo = "MemTotal: 900 kB\nMemAvailable: 500 kB\nSwapFree: 100 kB\nHugePages_Free: 0"
    for name, text in {"meminfo": meminfo, "membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert get_available_bytes(tmp_path / "meminfo", tmp_path, tmp_path / "membership") == expected
