"""What the names of a table's columns, and of a namedtuple's fields, mean."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

# Spellings are compared in lower case, without spaces or punctuation, and with p for a prime.
_SPELLINGS = {
    "state": "state states s st from fromstate statefrom idstatefrom idstate stateid currentstate "
    "startstate source sourcestate src origin obs observation observations",
    "action": "action actions a at act idaction actionid decision control policy bestaction "
    "optimalaction",
    "next_state": "nextstate nextstates next to tostate stateto idstateto sp sprime statep "
    "stateprime snext statenext nexts ns s2 st1 newstate endstate successor successorstate "
    "destination dest dst target targetstate nextobs obsnext nextobservation nextobservations",
    "probability": "probability probabilities prob probs proba pr p chance likelihood tsasp "
    "transitionprobability transitionprob transprob",
    "reward": "reward rewards r rt rt1 rew payoff profit immediatereward expectedreward",
    "cost": "cost costs immediatecost expectedcost",
    "terminated": "terminated terminates terminal terminals termination terminations isterminal "
    "isterminated done dones isdone ended finished",
    "truncated": "truncated truncations istruncated timeout timeouts",
    "count": "count counts frequency",
    "start": "start startprobability",
    "discount": "discount discountfactor gamma",
    "time_limit": "timelimit",
    "state_index": "stateindex",
    "action_index": "actionindex",
}
_ROLES = {spelling: role for role, line in _SPELLINGS.items() for spelling in line.split()}
# A table is valid without these two, so a misspelling would silently change its meaning.
_OPTIONAL = ("probability", "terminated")
_BRACKETS = re.compile(r"[(\[].*", flags=re.DOTALL)
# Other names for `truncated`, such as Gym's info["TimeLimit.truncated"]. They give way to those.
_TRUNCATED = re.compile(r"(.*timelimit|infos?p?|was)?(trunc(ated|ation)?|timedout)p?")
# Names that say which row this is, or where it came from, and not what happens in it.
_BOOKKEEPING = re.compile(
    r"(unnamed|level)\d+|(id|idx|index|row|line|no|nr|number|n|t|time|timestep|timestamp|date|step|"
    r"ep|episode|trial|run|seed|trajectory|traj|env|version|note|comment|remark|"
    r"user|session)s?(id|idx|index|no|number|num)?|id(outcome|model|scenario)"
)
_ID_WORD = re.compile(r"(^|[\W_])(id|ID|Id)($|[\W_])|[a-z](Id|ID)$")

MEASURE, GROUP, FIELD = "measure", "group", "state"
_DECLARED = re.compile(rf"({MEASURE}|{GROUP}|{FIELD}) ?: ?(.+)", flags=re.IGNORECASE | re.DOTALL)


def name_after(prefix: str | None, name: object) -> str | None:
    """The "qaly" of a heading such as "measure:qaly", which says what its column is."""
    match = _DECLARED.fullmatch(str(name))
    return match[2] if match and prefix in (None, match[1].lower()) else None


def is_free(name: str) -> bool:
    """Whether a reader would see no role, and no misspelt one, in a column of this name."""
    return not (role_of(name) or name_after(None, name) or _misspelt(name, _OPTIONAL))


def role_of(name: object) -> str | None:
    """The role of a column called `name`, such as "next_state" for "Next State" or "s'"."""
    if name_after(None, name):
        return None
    if re.fullmatch(r"feature_\d+", str(name)):
        return str(name)
    if _TRUNCATED.fullmatch(_spelling(name)):
        return "truncated"
    return _ROLES.get(_spelling(name)) or _ROLES.get(_spelling(_BRACKETS.sub("", str(name))))


def count_roles(names: Iterable[object]) -> int:
    """How many different roles a row would have as a header."""
    roles = {role_of(name) for name in names} - {None}
    return 0 if roles == {"state", "next_state"} else len(roles)  # S and NS are compass moves.


def are_in_order(named: Sequence[str | None], roles: Sequence[str]) -> bool:
    """Whether fields with these roles, None where unknown, can be read by position as `roles`.

    They can unless one names a role that another place stands for, or that has no place.
    """
    if named and len(named) not in (len(roles) - 1, len(roles)):
        return not any(named)
    in_place = {role for role, wanted in zip(named, roles, strict=False) if role == wanted}
    misplaced = {*named} & {*roles, "probability", "cost", "truncated", "count"} - in_place
    return not misplaced and (len(named) < len(roles) or named[-1] in (None, roles[-1]))


def find_columns(names: Sequence[object]) -> dict[str, int]:
    """Map each role to its column's position. Raises ValueError where the names are ambiguous."""
    found: dict[str, int] = {}
    for position, name in enumerate(names):
        role = role_of(name)
        if role == "truncated" and role in found:
            rivals = [p for p in (found[role], position) if _spelling(names[p]) in _ROLES]
            if len(rivals) < 2:
                found[role] = rivals[0] if rivals else found[role]
                continue
        if role in found:
            raise ValueError(
                f"the columns {names[found[role]]!r} and {name!r} could both be the {role} "
                "column. Remove or rename one."
            )
        if role:
            found[role] = position
    declared = [name_after(MEASURE, name) for name in names]
    for role in "reward", "cost":
        if role in declared and not found.keys() & {"reward", role}:
            found[role] = declared.index(role)
    for name in names:
        if role := _misspelt(name, [role for role in _OPTIONAL if role not in found]):
            raise ValueError(
                f"the column {name!r} is not known. Did you mean {role!r}? "
                "If not, remove or rename it."
            )
    return found


def _misspelt(name: object, roles: Iterable[str]) -> str | None:
    """The one of these roles that an unknown name comes close to."""
    for role in () if role_of(name) or name_after(None, name) else roles:
        spellings = [spelling for spelling in _SPELLINGS[role].split() if len(spelling) > 6]
        if difflib.get_close_matches(_spelling(name), spellings, 1, 0.8):
            return role
    return None


def other_columns(names: Sequence[object], found: dict[str, int]) -> list[int]:
    """The positions of the columns that got no role, but may matter to the model."""
    is_log = "probability" not in found
    return [
        position
        for position, name in enumerate(names)
        if name != "" and position not in found.values() and not (is_log and is_bookkeeping(name))
    ]


def is_bookkeeping(name: object) -> bool:
    """Whether a column such as "episode" or "patient_id" only says where its row came from."""
    if name_after(None, name):
        return False
    return bool(_BOOKKEEPING.fullmatch(_spelling(name)) or _ID_WORD.search(str(name)))


def _spelling(name: object) -> str:
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\W_]", "", re.sub(r"['\u2019\u2032]", "p", text))
