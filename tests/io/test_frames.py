import io

import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from tests.io.samples import TABLE, TABLE_SNAPSHOT, snapshot_model

LABEL_FIELDS = ["state", "action", "next_state"]
TEXT_FRAME = pd.read_csv(io.StringIO(TABLE), keep_default_na=False)
ID_FRAME = TEXT_FRAME.assign(state=[0, 0, 0, 1, 1], action=[0, 0, 1, 1, 1], next_state=[1, 0, 0, 0, 1])

FRAME_CONVERTERS = {
    "plain": lambda frame: frame,
    "categorical": lambda frame: frame.astype("category"),
    "unused category": lambda frame: frame.assign(state=frame.state.astype("category").cat.add_categories([99])),
    "nullable": lambda frame: frame.convert_dtypes(),
    "nullable with a blank row": lambda frame: frame.convert_dtypes().reindex([0, 1, 9, 2, 3, 4]),
    "categorical with a blank row": lambda frame: frame.astype("category").reindex([0, 1, 9, 2, 3, 4]),
    "objects": lambda frame: frame.astype(object),
    "numbers as text": lambda frame: frame.astype({"probability": str, "reward": "string"}),
    "index": lambda frame: frame.set_index("state"),
    "levels": lambda frame: frame.set_index(LABEL_FIELDS),
    "index kept as a column": lambda frame: frame.set_index("state", drop=False),
    "one level kept": lambda frame: frame.set_index(["state", "action"]).assign(state=frame.state.to_numpy()),
    "repeated index": lambda frame: frame.set_axis([7] * 5),
    "dict": lambda frame: frame.to_dict("list"),
    "dicts": lambda frame: frame.to_dict("records"),
    "records": lambda frame: frame.to_records(index=False),
    "named tuples": lambda frame: list(frame.itertuples()),
    "tuples": lambda frame: list(frame.itertuples(index=False, name=None)),
    "generator": lambda frame: frame.itertuples(index=False, name=None),
}


@pytest.mark.parametrize("form", FRAME_CONVERTERS)
def test_from_table_accepts_frame_forms(form):
    assert snapshot_model(sm.from_table(FRAME_CONVERTERS[form](TEXT_FRAME))) == TABLE_SNAPSHOT
    assert snapshot_model(sm.from_table(FRAME_CONVERTERS[form](ID_FRAME))) == (TABLE_SNAPSHOT[0], [None, None], {})


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "labels",
    [
        [(0, 1), (1, "b")],
        [(0,), (0, 0)],
        [frozenset({1}), "one"],
        [b"a", b"b"],
        [False, True],
        [0.5, 1.5],
        [2**62, 2**62 + 1],
        [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-02")],
        [pd.Interval(0, 1), pd.Interval(1, 2)],
    ],
    ids=str,
)
def test_from_table_preserves_label_objects(labels, dtype):
    frame = ID_FRAME.assign(
        **{field: pd.Series([labels[index] for index in ID_FRAME[field]]).astype(dtype) for field in LABEL_FIELDS}
    )
    assert snapshot_model(sm.from_table(frame)) == (TABLE_SNAPSHOT[0], [labels, labels], {})


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "category"])
def test_from_table_preserves_large_ids_with_blank_row(dtype):
    frame = ID_FRAME.assign(state=ID_FRAME.state + 2**60, next_state=ID_FRAME.next_state + 2**60).astype(
        dict.fromkeys(LABEL_FIELDS, dtype)
    )
    assert sm.from_table(frame.reindex(range(6))).state_labels.tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("form", ["plain", "categorical", "nullable", "objects"])
@pytest.mark.parametrize("field", [*LABEL_FIELDS, "probability", "reward"])
def test_from_table_reports_missing_cell_by_index(form, field):
    for frame in TEXT_FRAME, ID_FRAME:
        incomplete_frame = frame.assign(**{field: frame[field].where(frame.index != 3)}).set_axis(list("abcde"))
        with pytest.raises(sm.ModelError, match=f"row d: the {field} is missing"):
            sm.from_table(FRAME_CONVERTERS[form](incomplete_frame))


@pytest.mark.parametrize("dtype", [bool, "boolean", "Int8", object])
def test_from_table_reads_terminated_column(dtype):
    mdp = sm.from_table(ID_FRAME.assign(done=pd.Series([True, False, False, False, False]).astype(dtype)))
    assert mdp.transitions.toarray()[0].tolist() == [0.25, 0, 0.75]


def test_from_table_accepts_float32_probabilities():
    thirds = {"s": 0, "a": 0, "to": [0, 1, 2], "p": np.full(3, 1 / 3, np.float32), "r": 3}
    assert sm.from_table(thirds).rewards[0] == pytest.approx(3)


def test_from_table_rejects_invalid_frames():
    with pytest.raises(sm.ModelError, match="must be hashable"):
        sm.from_table(ID_FRAME.assign(state=[[0]] * 5))
    with pytest.raises(sm.ModelError, match="no rows"):
        sm.from_table(ID_FRAME[:0])
    with pytest.raises(sm.ModelError, match="no column"):
        sm.from_table([(0, 0, 0, 1)])
