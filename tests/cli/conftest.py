import json
from pathlib import Path
from typing import NamedTuple

import pytest

from sparsemdp.cli import main

# At discount 0.99 the optimal values are 139400/499 (go) and 139800/499 (stay). The optimal gain is 14/5.
BASE_CSV = """\
state,action,next_state,probability,reward
low,stay,low,0.5,1
low,stay,high,0.5,1
low,go,high,1,2
high,stay,low,0.25,3
high,stay,high,0.75,3
high,go,low,1,0
"""
# From state 1, "fast" reaches state 2 with probability 0.8 in one step, "slow" almost surely in 4 expected steps.
RISKY_CSV = """\
state,action,next_state,probability,reward
1,fast,2,0.8,1
1,fast,3,0.2,1
1,slow,2,0.25,1
1,slow,1,0.75,1
"""


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)

    def assert_input_error(self, *phrases):
        """Assert exit code 2, empty stdout, and one line on stderr that contains all `phrases`."""
        assert (self.exit_code, self.stdout, self.stderr.count("\n")) == (2, "", 1), self
        assert all(phrase in self.stderr for phrase in phrases), self.stderr


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line in a directory with base.csv and risky.csv."""
    monkeypatch.chdir(tmp_path)
    Path("base.csv").write_text(BASE_CSV)
    Path("risky.csv").write_text(RISKY_CSV)

    def run_command(command_line, *extra_arguments):
        return CommandResult(main([*command_line.split(), *extra_arguments]), *capsys.readouterr())

    return run_command
