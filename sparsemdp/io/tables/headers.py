"""Match column headers to fields: the logical columns, such as state and probability."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from sparsemdp.errors import ModelError
from sparsemdp.io.reward_selection import RewardSelector
from sparsemdp.model.construction.rows import UNIFORMIZATION_ADVICE

SET_PREFIX = "set:"
LABEL_FIELDS = ("state", "action", "next_state", "outcome")
OPTIONAL_FIELDS = ("outcome", "terminated")
DEFAULT_COLUMN_ORDER = ["state", "action", "next_state", "probability", "reward"]

# In normalized form: lower case, letters and digits only.
_HEADER_ALIASES = {
    "state": "s states from fromstate statefrom idstatefrom idstate stateid source sourcestate src currentstate origin",
    "action": "a actions act idaction actionid choice decision control",
    "next_state": "sprime sp s2 snext nexts next nextstates statenext stateprime to tostate stateto idstateto "
    "nextstateid target targetstate destination dest dst successor newstate",
    "probability": "p pr prob probs proba probabilities transitionprobability transitionprob chance",
    "reward": "r rewards payoff profit utility immediatereward expectedreward",
    "outcome": "idoutcome",
    "terminated": "done",
}
_RATE_HEADERS = ("rate", "rates", "transitionrate", "intensity")


def list_numeric_fields(*, has_reward: bool) -> list[str]:
    return ["probability", "reward", "terminated"] if has_reward else ["probability", "terminated"]


def collect_custom_headers(columns: Mapping[str, str] | None, reward: RewardSelector) -> dict[str, str]:
    """Return the headers that the options `columns` and `reward` specify, by field."""
    custom_headers = {field: str(header) for field, header in (columns or {}).items()}
    fields = [*LABEL_FIELDS, *list_numeric_fields(has_reward=True)]
    for field in custom_headers.keys() - fields:
        raise ValueError(f"the keys of columns must be among {', '.join(fields)}, not {field!r}.")
    return custom_headers if reward is None or reward is False else {**custom_headers, "reward": str(reward)}


def find_field_columns(
    headers: Sequence[str], fields: Collection[str], custom_headers: Mapping[str, str]
) -> dict[str, int]:
    """Return the column index of each field that has one. `custom_headers` overrides the known headers by field."""
    normalized_headers = list(map(normalize_header, headers))
    reserved_names = set(map(normalize_header, custom_headers.values()))
    column_indices = {}
    for field in fields:
        if field in custom_headers:
            header = custom_headers[field]
            matches = _find_indices(headers, {header})
            matches = matches or _find_indices(normalized_headers, {normalize_header(header)} - {""})
        else:
            # A column named "Outcome" is more likely a remark than a model id.
            canonical_names = set() if field == "outcome" else {normalize_header(field)}
            aliases = set(_HEADER_ALIASES.get(field, "").split())
            matches = _find_indices(normalized_headers, canonical_names - reserved_names)
            matches = matches or _find_indices(normalized_headers, aliases - reserved_names)
        if len(matches) > 1:
            raise ModelError(
                f"both {headers[matches[0]]!r} and {headers[matches[1]]!r} match the column {field}.\n"
                f"Rename one, or select one with columns={{{field!r}: ...}}."
            )
        if matches:
            column_indices[field] = matches[0]
    return column_indices


def find_set_columns(headers: Sequence[str]) -> dict[str, int]:
    """Return the index of each column that marks a set of states, by header."""
    return {header: index for index, header in enumerate(map(str.strip, headers)) if header.startswith(SET_PREFIX)}


def create_missing_column_error(field: str, headers: Sequence[str], custom_headers: Mapping[str, str]) -> ModelError:
    remedy = f"Rename its column to {field}, or pass columns={{{field!r}: ...}}."
    if field == "state":
        remedy += " If the table has no header row, add one."
    if field == "reward":
        cost_headers = [header.strip() for header in headers if normalize_header(header) in ("cost", "costs")]
        remedy = (
            f"To read costs, pass reward={cost_headers[0]!r} and solve with minimize=True."
            if cost_headers
            else "Name its column with reward=, pass reward_file=, or pass reward=False for a model without rewards."
        )
    if field == "probability" and any(normalize_header(header) in _RATE_HEADERS for header in headers):
        remedy = f"Rates of a continuous-time model are not probabilities. First {UNIFORMIZATION_ADVICE}."
    header_list = ", ".join(repr(header[:40]) for header in headers[:12])
    expected = custom_headers.get(field, field)
    return ModelError(f"there is no column {expected!r} among the headers {header_list}.\n{remedy}")


def normalize_header(header: str) -> str:
    header = unicodedata.normalize("NFKC", header).casefold().strip()
    without_unit = re.sub(r"(?<=\S)\s*[(\[][^(\[]*[)\]]$", "", header[:200])
    return re.sub(r"[\W_]", "", re.sub(r"['’′]$", "prime", without_unit))


def _find_indices(headers: Sequence[str], names: set[str]) -> list[int]:
    return [index for index, header in enumerate(headers) if header in names]
