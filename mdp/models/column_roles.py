"""Recognising the role, such as "next_state", of a table's column or a namedtuple's field."""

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
    "state_alias": "statealias",
    "action_alias": "actionalias",
    "times_sampled": "timessampled",
    "starts_sampled": "startssampled",
    "reward_noise": "rewardnoise",
    "log_dead_end": "logdeadend",
}
_ROLES = {spelling: role for role, line in _SPELLINGS.items() for spelling in line.split()}
# A table is valid without these two, so a misspelling would silently change its meaning.
_OPTIONAL = ("probability", "terminated")
_BRACKETS = re.compile(r"[(\[].*", flags=re.DOTALL)
# Further names for `truncated`, such as Gym's "TimeLimit.truncated". Those above have priority.
_TRUNCATED = re.compile(r"(.*timelimit|infos?p?|was)?(trunc(ated|ation)?|timedout)p?")
# Columns that identify a row or its origin, and say nothing about the transition.
_BOOKKEEPING = re.compile(
    r"(unnamed|level)\d+|(id|idx|index|row|line|no|nr|number|n|t|time|timestep|timestamp|date|step|"
    r"ep|episode|trial|run|seed|trajectory|traj|env|version|note|comment|remark|"
    r"user|session)s?(id|idx|index|no|number|num)?|id(outcome|model|scenario)"
)
DURATIONS = ("time", "steps")  # Timestamps in a log, but durations in a model.
_POSITIONS = {
    "start": re.compile(r"isfirst|episodestarts?"),
    "episode": re.compile(r"(ep|episode|trajectory|traj)s?(id|idx|index|no|number|num)?"),
    "step": re.compile(r"(t|step|timestep)(id|idx|index|no|number|num)?"),
}
_ID_WORD = re.compile(r"(^|[\W_])(id|ID|Id)($|[\W_])|[a-z](Id|ID)$")

MEASURE, GROUP, FIELD = "measure", "group", "state"
_DECLARED = re.compile(rf"({MEASURE}|{GROUP}|{FIELD}) ?: ?(.+)", flags=re.IGNORECASE | re.DOTALL)


def name_after(prefix: str | None, name: object) -> str | None:
    """Return "qaly" for a heading such as "measure:qaly". A `prefix` of None accepts any prefix."""
    match = _DECLARED.fullmatch(str(name))
    return match[2] if match and prefix in (None, match[1].lower()) else None


def is_free(name: str) -> bool:
    """Whether a column can have this name without being read as a role, or as a misspelt one."""
    return not (role_of(name) or name_after(None, name) or _misspelt(name, _OPTIONAL))


def role_of(name: object) -> str | None:
    """Return the role of a column called `name`, such as "next_state" for "Next State" or "s'"."""
    if name_after(None, name):
        return None
    if re.fullmatch(r"feature_\d+", str(name)):
        return str(name)
    if _TRUNCATED.fullmatch(_spelling(name)):
        return "truncated"
    return _ROLES.get(_spelling(name)) or _ROLES.get(_spelling(_BRACKETS.sub("", str(name))))


def count_roles(names: Iterable[object]) -> int:
    """Count the distinct roles that a row would have if it were the header."""
    roles = {role_of(name) for name in names} - {None}
    return 0 if roles == {"state", "next_state"} else len(roles)  # S and NS are compass moves.


def are_in_order(named: Sequence[str | None], roles: Sequence[str]) -> bool:
    """Whether fields with these roles, None where unknown, can be read by position as `roles`.

    They can unless a field is named for a role that belongs at another position, or at none.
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
            standard = [p for p in (found[role], position) if _spelling(names[p]) in _ROLES]
            if len(standard) < 2:
                found[role] = standard[0] if standard else found[role]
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
    """Return the role among `roles` of which an unknown name is probably a misspelling."""
    for role in () if role_of(name) or name_after(None, name) else roles:
        spellings = [spelling for spelling in _SPELLINGS[role].split() if len(spelling) > 6]
        if difflib.get_close_matches(_spelling(name), spellings, 1, 0.8):
            return role
    return None


def other_columns(names: Sequence[object], found: dict[str, int]) -> list[int]:
    """Return the positions of the columns that have no role, but may matter to the model."""
    is_log = "probability" not in found
    return [
        position
        for position, name in enumerate(names)
        if name != "" and position not in found.values()
        if not (is_log and is_bookkeeping(name)) or position_role(name)
    ]


def position_role(name: object) -> str | None:
    """Return "start", "episode" or "step" for a column that gives a logged step's position."""
    return next(
        (role for role, form in _POSITIONS.items() if form.fullmatch(_spelling(name))), None
    )


def is_bookkeeping(name: object) -> bool:
    """Whether a column such as "episode" or "patient_id" only identifies its row."""
    if name_after(None, name):
        return False
    return bool(_BOOKKEEPING.fullmatch(_spelling(name)) or _ID_WORD.search(str(name)))


def _spelling(name: object) -> str:
    """Normalise a column name for comparison with `_SPELLINGS`."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\W_]", "", re.sub(r"['\u2019\u2032]", "p", text))
