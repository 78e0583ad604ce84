"""Detect a typo in a state label, which would otherwise create an extra terminal state."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from sparsemdp.errors import ModelError

_TEXT_TYPES = (str, int, float)
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
# Separators between two digits, and minus signs, carry information: "1_11" is not "11_1".
_WORD_SEPARATOR = re.compile(r"[ _](?:(?<!\d.)|(?!\d))|-(?=[^\W\d])")
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_NUMBER_PLACEHOLDER = "0"
_MIN_LETTER_COUNT = 3  # Shorter labels, such as "A" and "B" or "sL" and "sR", are one edit apart by design.


def normalize_label(label: Any) -> str:
    """Return the text of `label` without differences in case, character width, whitespace and quotes."""
    text = str(label)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE_CHARACTERS)
    return " ".join(text.casefold().split()).strip("'\"‘’“”").removesuffix(".")


def find_near_matches(labels: NDArray[Any], candidates: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield `(candidate, other)` for each state index in `candidates` whose label nearly matches that of `other`.

    Text labels nearly match if they are equal after normalization, or are one insertion, deletion, substitution or
    transposition apart. A difference in their numbers alone is no match.
    """
    if not len(candidates) or labels.dtype.kind not in "OUT":
        return
    # One substitution over all labels is several times faster than one for each. Other label types get no text.
    lines = "\n".join([normalize_label(label) if isinstance(label, _TEXT_TYPES) else "" for label in labels.tolist()])
    lines = _WORD_SEPARATOR.sub("", lines)
    texts, patterns = lines.split("\n"), _NUMBER.sub(_NUMBER_PLACEHOLDER, lines).split("\n")
    states_by_text: dict[str, list[int]] = {texts[state]: [] for state in candidates if texts[state]}
    for state, text in enumerate(texts):
        if text in states_by_text:
            states_by_text[text].append(state)
    pattern_counts = Counter(patterns)
    alphabet = sorted(set("".join(pattern_counts)))
    # A pattern that another state also has, as "day 9 worn" has with "day 8 worn", is spelled correctly.
    checked_patterns = set(pattern_counts - Counter(patterns[state] for state in candidates))
    for state in filter(texts.__getitem__, candidates):
        text, pattern = texts[state], patterns[state]
        if duplicates := set(states_by_text[text][:2]) - {state}:
            yield state, min(duplicates)
        elif pattern not in checked_patterns:
            checked_patterns.add(pattern)
            for match in filter(pattern_counts.__contains__, _generate_edits(pattern, alphabet)):
                if _is_spelling_difference(pattern, match):
                    numbers = _NUMBER.findall(text)
                    others = (other for other, other_pattern in enumerate(patterns) if other_pattern == match)
                    yield state, min(others, key=lambda other: _NUMBER.findall(texts[other]) != numbers)
                    break


def check_terminal_labels(labels: NDArray[Any], terminal_states: Sequence[int], declared: Collection[Any]) -> None:
    """Raise if the label of a terminal state nearly matches another and is not in `declared`."""
    declared = {declared} if isinstance(declared, str) else set(declared)
    undeclared_states = [state for state in terminal_states if labels.item(state) not in declared]
    for state, other in find_near_matches(labels, undeclared_states):
        raise ModelError(format_terminal_typo_error(labels, state, other))


def format_terminal_typo_error(labels: NDArray[Any], state: int, other: int) -> str:
    """Return the error message for an implicit terminal `state` whose label nearly matches that of `other`."""
    label = labels.item(state)
    return (
        f"state {label!r} is never left, and its label nearly matches {labels.item(other)!r}.\n"
        f"Correct the label or, if it is a separate terminal state, pass terminal=[{label!r}]."
    )


def _generate_edits(text: str, alphabet: Iterable[str]) -> Iterator[str]:
    """Yield the strings within Damerau-Levenshtein distance 1 of `text`."""
    for index in range(len(text) + 1):
        prefix, suffix = text[:index], text[index:]
        yield prefix + suffix[1:]
        yield prefix + suffix[1:2] + suffix[:1] + suffix[2:]
        for character in alphabet:
            yield prefix + character + suffix
            yield prefix + character + suffix[1:]


def _is_spelling_difference(pattern: str, other: str) -> bool:
    letter_count = max(sum(map(str.isalpha, text)) for text in (pattern, other))
    has_different_letters = pattern.replace(_NUMBER_PLACEHOLDER, "") != other.replace(_NUMBER_PLACEHOLDER, "")
    return has_different_letters and letter_count >= _MIN_LETTER_COUNT
