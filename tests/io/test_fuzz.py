"""Loading a corrupt file returns a model or raises ModelError. Set SPARSEMDP_FUZZ_ROUNDS for a longer run."""

import os
import random
import tracemalloc
from pathlib import Path

import pytest

import sparsemdp as sm
from tests.io.samples import PEXP, TABLE, build_umb, write_and_load

VALID_FILES = {
    "t.csv": TABLE.encode(),
    "ids.csv": b"s;a;to;p;r\n1;1;2;0,5;1\n1;1;1;0,5;2\n2;1;2;1;0\n",
    "m.pexp": PEXP.encode(),
    "m.tra": b"3 3 4\n0 0.25:2 3/4:1 go\n0 1:0\n1 1:2 go\n",
    "m.umb": build_umb()[:14336],
    "m.npz": Path(__file__).with_name("version1.npz").read_bytes(),
}
TOKENS = [b"9" * 9, b"9" * 30, b"inf", b"1e999", b"\xff" * 4, *(bytes([byte]) for byte in b'\0\n\r"-,;:#[/ 019')]


def corrupt_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        index = rng.choice([index for index, byte in enumerate(content) if byte] or [0])
        token = rng.choice([*TOKENS, rng.randbytes(1)])
        deleted_count = rng.choice([0, 1, len(content), *[len(token)] * 9])
        content = content[:index] + token + content[index + deleted_count :]
    return content


@pytest.mark.parametrize("name", VALID_FILES)
@pytest.mark.slow
def test_load_handles_corrupt_file(tmp_path, name):
    rng = random.Random(name)
    rejected_count = 0
    write_and_load(tmp_path, name, VALID_FILES[name])
    tracemalloc.start()
    try:
        for _ in range(int(os.environ.get("SPARSEMDP_FUZZ_ROUNDS", "60"))):
            try:
                write_and_load(tmp_path, name, corrupt_bytes(VALID_FILES[name], rng))
            except sm.ModelError:
                rejected_count += 1
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert rejected_count
