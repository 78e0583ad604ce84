import json

import pytest

import sparsemdp as sm
from benchmarks import regression


@pytest.mark.parametrize(("changes", "exit_code"), [({}, 0), ({"values_sha256": "0"}, 1), ({"iterations": -1}, 1)])
def test_compare_reports_changed_fields_and_the_mean_time_ratio(tmp_path, capsys, monkeypatch, changes, exit_code):
    monkeypatch.setattr(sm.examples, "EXAMPLES", {"three_state": sm.examples.three_state})
    before, after = tmp_path / "before.json", tmp_path / "after.json"
    regression.main(["record", str(before), "--filter", "/(discounted|horizon)$"])
    document = json.loads(before.read_text())
    document["cases"]["three_state/horizon"]["seconds"] *= 4
    document["cases"]["three_state/discounted"] |= changes
    after.write_text(json.dumps(document))
    assert regression.main(["compare", str(before), str(after)]) == exit_code
    output = capsys.readouterr().out
    assert f"{exit_code} of 2 cases differ" in output
    assert all(field in output for field in changes)
    assert output.endswith("2.000\n")
