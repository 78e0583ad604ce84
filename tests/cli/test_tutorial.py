import doctest
import re
from pathlib import Path

TUTORIAL_PATH = Path(__file__).parents[2] / "docs" / "tutorials.md"


def test_tutorial_commands_print_the_documented_output(run_cli):
    session = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL_PATH.read_text("utf-8"), re.DOTALL))
    commands = re.findall(r"^\$ (\w+) ([^\n]*)\n(.*?)(?=^\$ |\Z)", session, re.DOTALL | re.MULTILINE)
    assert {program for program, _, _ in commands} == {"cat", "sparsemdp"}
    for program, arguments, expected_output in commands:
        if program == "cat":
            Path(arguments).write_text(expected_output, "utf-8")
        else:
            _, stdout, stderr = run_cli(arguments)
            assert doctest.OutputChecker().check_output(expected_output, stdout + stderr, doctest.ELLIPSIS), (
                stdout + stderr
            )
