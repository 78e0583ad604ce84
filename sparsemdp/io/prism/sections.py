"""Parse the sections of PRISM's explicit formats. Each is a separate file or a part of a .pexp file."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparsemdp._kernels.scanning import scan_entries, scan_labels
from sparsemdp.io.files import FileError, FilePath, add_path_to_errors, get_format_suffix, read_bytes
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask

TRANSITION_ID_FIELDS = {2: ["state", "target"], 3: ["state", "choice", "target"]}  # By the header's number of counts.

_KIND_BY_TITLE = {
    b"Transitions": ".tra",
    b"States": ".sta",
    b"Labels": ".lab",
    b"State rewards": ".srew",
    b"Transition rewards": ".trew",
    b"Observations": ".obs",
}
_SUFFIX_ALIASES = {".rews": ".srew", ".rewt": ".trew"}
_TITLE = re.compile(rb"#[ \t]*(" + b"|".join(_KIND_BY_TITLE) + rb")\b")
_REWARD_NAME = re.compile(rb'#[ \t]*Reward structure:?[ \t]*(?:"([^"\r\n]*)")?')
_COMMENT = re.compile(rb"#[^\r\n]*")
_COMMENTS_AND_WHITESPACE = re.compile(rb"(?:\s|#[^\r\n]*+)*+")
_LINE = re.compile(rb"[^\r\n]*")
_INITIAL_STATE = re.compile(rb"-(?:[ \t]+-)?[ \t]+(\d{1,18})(?:[ \t]+-)?\s*")  # "- - 1 -", or "- 1 -" in a chain.
_MIN_ENTRY_BYTES = 4


class Entries(NamedTuple):
    ids: Int32Array  # One row per id field, one column per entry.
    values: Float64Array
    name_indices: Int32Array
    names: list[str]


@dataclass(frozen=True)
class Section:
    """The range `text[start:stop]`: comments, a header line and a body."""

    path: FilePath
    kind: str  # Its suffix as a separate file.
    text: bytes
    start: int
    stop: int

    @property
    def comments(self) -> bytes:
        return self.text[self.start : self._header_start]

    @property
    def header(self) -> bytes:
        return self._get_line(self._header_start)

    @property
    def reward_name(self) -> str | None:
        match = _REWARD_NAME.search(self.comments)
        return match[1].decode(errors="replace") if match and match[1] else None

    def create_error(self, message: str, offset: int | None = None) -> FileError:
        """Return an error that names the line at `offset`, by default the header line."""
        offset = self._header_start if offset is None else offset
        line_number = 1 + max(self.text.count(b"\n", 0, offset), self.text.count(b"\r", 0, offset))
        return FileError(f"{self.path}: line {line_number}: {message}")

    def create_entry_error(self, entry: int | np.integer[Any], message: str) -> FileError:
        """Return an error that names the line of the entry with index `entry`."""
        remaining_count = int(entry)
        offset = self._body_start
        while (offset := self._skip_comments(offset)) < self.stop:
            line = self._get_line(offset)
            remaining_count -= line.count(b":") if self._is_row_form else 1
            if remaining_count < 0:
                break
            offset += len(line)
        return self.create_error(message, offset)

    def check_states(self, n_states: int, *columns: Int32Array) -> None:
        for states in columns:
            if len(states) and states.max() >= n_states:
                entry = (states >= n_states).argmax()
                raise self.create_entry_error(entry, _describe_invalid_state(states[entry], n_states))

    def read_counts(self) -> list[int]:
        if not re.fullmatch(rb"(?:\d{1,18}(?:\s+|$)){2,4}", self.header):
            is_storm = self.header.strip().lower() in (b"mdp", b"dtmc", b"ctmc", b"ma")
            hint = "\nThis is Storm's explicit dialect. Export the model as UMB instead." if is_storm else ""
            raise self._create_syntax_error("a header of counts", self._header_start, hint)
        return [int(count) for count in self.header.split()]

    def read_entries(self, fields: list[str], count: int) -> Entries:
        """Read exactly `count` entries. `fields` names the ids and then the value of an entry."""
        if count > (self.stop - self._header_start) // _MIN_ENTRY_BYTES:
            raise self.create_error(f"the header declares {count:,} entries, but the file is too short for them.")
        id_count = len(fields) - 1
        ids = arrays.allocate_int32(id_count * count).reshape(id_count, count)
        values = arrays.allocate_float64(count)
        name_indices = arrays.allocate_int32(count)
        index_by_name: dict[bytes, int] = {}
        is_row_form = self._is_row_form and id_count > 1
        actual_count, error_offset = scan_entries(
            self.text, self._body_start, self.stop, is_row_form, ids, values, name_indices, index_by_name
        )
        if error_offset >= 0:
            syntax = f"state {fields[-1]}:target ..." if is_row_form else " ".join(fields)
            hint = "\nAn interval must have equal bounds." if b"[" in self._get_line(error_offset) else ""
            raise self._create_syntax_error(f"'{syntax}'", error_offset, hint)
        if actual_count != count:
            actual = "more." if actual_count > count else f"{actual_count:,}. It may be truncated."
            raise self.create_error(f"the header declares {count:,} entries, but the file has {actual}")
        return Entries(ids, values, name_indices, [name.decode(errors="replace") for name in index_by_name])

    def read_initial_states(self, n_states: int) -> list[int]:
        """Return the states of the initial-state lines that precede the transitions."""
        states = []
        for match in self._match_initial_states():
            if (state := int(match[1])) >= n_states:
                raise self.create_error(_describe_invalid_state(state, n_states), match.start())
            states.append(state)
        return states

    def read_sets(self, n_states: int) -> dict[str, Mask]:
        if not re.fullmatch(rb'(?:\d{1,9}="[^"]*"\s*)*', self.header):
            raise self._create_syntax_error('labels such as 0="init"', self._header_start)
        declarations = re.findall(rb'(\d+)="([^"]*)"', self.header)
        name_by_id = {int(label_id): name.decode(errors="replace") for label_id, name in declarations}
        capacity = (self.stop - self._body_start) // 2
        states, label_ids = arrays.allocate_int32(capacity), arrays.allocate_int32(capacity)
        count, error_offset = scan_labels(self.text, self._body_start, self.stop, states, label_ids)
        if error_offset >= 0:
            raise self._create_syntax_error("'state: label ...'", error_offset)
        states, label_ids = states[:count], label_ids[:count]
        if (is_unknown := (states >= n_states) | ~np.isin(label_ids, list(name_by_id))).any():
            state, label_id = states[is_unknown.argmax()], label_ids[is_unknown.argmax()]
            raise self.create_error(f"state {state} has label {label_id}, but the model has no such state or label.")
        sets = {name: np.zeros(n_states, np.bool_) for name in name_by_id.values()}
        for label_id, name in name_by_id.items():
            sets[name][states[label_ids == label_id]] = True
        return sets

    def read_valuations(self, n_states: int) -> list[Any]:
        """Return each state's variable values: a tuple or, if there is one variable, its value."""
        body = _COMMENT.sub(b"", self.text[self._body_start : self.stop])
        # With its brackets replaced, the body is a flat JSON list in which null terminates each row: state, x1, ...
        json_text = b"[" + body.replace(b":(", b",").replace(b")", b",null,").rstrip()[:-1] + b"]"
        variable_count = self.header.count(b",") + 1
        row_length = variable_count + 2
        try:
            cells = [] if any(token in body for token in (b"[", b"{", b"null")) else json.loads(json_text)
        except ValueError:
            cells = []
        states, *variables, terminators = (cells[index::row_length] for index in range(row_length))
        is_aligned = len(cells) == n_states * row_length and terminators.count(None) == body.count(b")") == n_states
        if not is_aligned or states != [*range(n_states)]:
            raise self.create_error(
                f"expected lines 'state:(x1,...)' with {variable_count} values, for states 0 to {n_states - 1}."
            )
        return variables[0] if variable_count == 1 else list(zip(*variables, strict=True))

    @property
    def _header_start(self) -> int:
        return self._skip_comments(self.start)

    @property
    def _header_end(self) -> int:
        return self._header_start + len(self.header)

    @cached_property
    def _body_start(self) -> int:
        return max((match.end() for match in self._match_initial_states()), default=self._header_end)

    @cached_property
    def _is_row_form(self) -> bool:
        line = self._get_line(self._skip_comments(self._body_start))
        return b":" in line or line.strip().isdigit()  # In row form, a row without entries consists of its state.

    def _match_initial_states(self) -> Iterator[re.Match[bytes]]:
        offset = self._skip_comments(self._header_end)
        while self.kind == ".tra" and (
            match := _INITIAL_STATE.fullmatch(self.text, offset, offset + len(self._get_line(offset)))
        ):
            yield match
            offset = self._skip_comments(match.end())

    def _skip_comments(self, offset: int) -> int:
        match = _COMMENTS_AND_WHITESPACE.match(self.text, offset, self.stop)
        return match.end() if match else offset

    def _get_line(self, offset: int) -> bytes:
        match = _LINE.match(self.text, offset, self.stop)
        return match[0] if match else b""

    def _create_syntax_error(self, expected: str, offset: int, hint: str = "") -> FileError:
        actual = self._get_line(offset)[:80].decode(errors="replace")
        return self.create_error(f"expected {expected}, but found {actual!r}.{hint}", offset)


def read_sections(path: FilePath) -> list[Section]:
    with add_path_to_errors(path):
        text = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    suffix = get_format_suffix(path)
    if suffix != ".pexp":
        return [Section(path, _SUFFIX_ALIASES.get(suffix, suffix), text, 0, len(text))]
    starts, kinds = [], []
    reward_name_start = None
    for comment in _COMMENT.finditer(text):
        if _REWARD_NAME.match(comment[0]):
            reward_name_start = comment.start()
        elif title := _TITLE.match(comment[0]):
            starts.append(comment.start() if reward_name_start is None else reward_name_start)
            kinds.append(_KIND_BY_TITLE[title[1]])
            reward_name_start = None
    if ".tra" not in kinds and not _COMMENTS_AND_WHITESPACE.fullmatch(text, 0, starts[0] if starts else len(text)):
        starts, kinds = [0, *starts], [".tra", *kinds]  # The title of a leading transitions section is optional.
    spans = itertools.pairwise([*starts, len(text)])
    return [Section(path, kind, text, *span) for kind, span in zip(kinds, spans, strict=True)]


def _describe_invalid_state(state: int, n_states: int) -> str:
    return f"there is no state {state}; expected 0 to {n_states - 1}."
