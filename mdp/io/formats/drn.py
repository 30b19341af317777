"""Storm's DRN format: sections such as @type, then each state with its actions."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import FileError
from mdp.io.files import FilePath
from mdp.io.formats.model_checkers import (
    NOT_FINITE,
    ExplicitModel,
    TransitionEntries,
    check_declared_count,
    is_dtmc,
    read_counts,
    unsupported_type,
)
from mdp.io.formats.source import SourceText, parse_real, read_source
from mdp.models.model import MDP

_Sections = dict[str, list[tuple[int, str]]]  # Each section's lines, with their numbers.

_SECTION = re.compile("type|value_type|parameters|placeholders|reward_models|nr_states|nr_choices")
_LABEL = re.compile(r'"([^"]+)"|(\S+)')
_STATE = re.compile(r"state\s+(\d+)\s*(?:\[(.*?)\])?(.*)")
_ACTION = re.compile(r"action([^\[]*+)(?:\[(.*)\])?")
_EXPECTED_LINE = "state ID [rewards] labels`, `action NAME [rewards]` or `next_state : probability"


def load_drn(path: FilePath, discount: float | None) -> MDP:
    """The model in a .drn."""
    source = read_source(path)
    lines = source.lines()
    header = _read_header(source, lines)
    dtmc = is_dtmc(source, *_section_line(source, header, "type"))
    _refuse_parameters_and_intervals(source, header)
    body = _DrnBody(source, _placeholders(source, header), dtmc)
    body.read(lines)
    for section, found in (("nr_states", body.n_states), ("nr_choices", body.n_choices)):
        if section in header or section == "nr_states":
            line, text = _section_line(source, header, section)
            [claimed] = read_counts(source, line, text.split(), "NUMBER")
            check_declared_count(source, line, claimed, found, section.removeprefix("nr_"))
    transitions = ExplicitModel(body.entries(), body.n_states, dtmc=dtmc)
    rewards = body.rewards(header.get("reward_models", []), transitions)
    return transitions.to_mdp(body.members, rewards, None, discount)


def _read_header(source: SourceText, lines: Iterator[tuple[int, str]]) -> _Sections:
    header: _Sections = {}
    section = ""
    for line, text in lines:
        if match := re.match(r"\s*@(\w+):?(.*)", text):
            section, text = match[1].lower(), match[2].strip()
            if section == "model":
                return header
            if not _SECTION.fullmatch(section) or section in header:
                raise source.error(line, f"the section @{section:.40} is unknown, or given twice.")
            header[section] = []
        if text.strip() and not text.lstrip().startswith("//"):
            if not section:
                raise source.syntax_error(line, text.split(), "@type: MDP")
            header[section].append((line, text.rstrip("\n")))
    raise source.error(None, "it has no @model section.")


def _section_line(source: SourceText, header: _Sections, section: str) -> tuple[int, str]:
    if len(header.get(section, [])) != 1:
        raise source.error(None, f"it needs one line for @{section}.")
    line, text = header[section][0]
    return line, text.strip()


def _refuse_parameters_and_intervals(source: SourceText, header: _Sections) -> None:
    for line, text in header.get("parameters", []):
        problem = f"the model has parameters ({text.strip():.60})."
        raise source.error(line, f"{problem} Give them values and export again.")
    for line, text in header.get("value_type", []):
        if "interval" in text.lower():
            raise unsupported_type(source, line, "IMDP")


def _placeholders(source: SourceText, header: _Sections) -> dict[str, float]:
    found = {}
    for line, text in header.get("placeholders", []):
        try:
            name, value = text.split(":")
            found[name.strip()] = parse_real(value)
        except ValueError as error:
            raise source.syntax_error(line, text.split(), "$name : number", error) from None
    return found


def _reward_names(source: SourceText, declared: list[tuple[int, str]], width: int) -> list[str]:
    """Storm ends each name with a space, and a reward model's name may be empty."""
    text = " ".join(text for _, text in declared)
    names = text.split()
    if width > 1 and len(names) < width == len(spaced := text.removesuffix(" ").split(" ")):
        names = spaced
    if not names and width == 1:
        return ["reward"]
    names = [name or f"reward{place}" for place, name in enumerate(names or [""] * width, 1)]
    if len(set(names)) < len(names):
        raise source.error(declared[0][0], "two reward models have one name.")
    return names


class _DrnBody:
    """The lines after @model, in flat arrays, since a million tuples slow the garbage collector.

    Attributes:
        actions: For each action: its line, state, position in that state, and name's code.
        indices: For each transition: its line, action and next state.
        reward_codes: For each state and action, which list of rewards it has, or 0 for none.
        brackets: The line and length of each distinct list. `amounts` holds their numbers.
    """

    def __init__(self, source: SourceText, placeholders: dict[str, float], dtmc: bool) -> None:
        self.source, self.placeholders, self.dtmc = source, placeholders, dtmc
        self.n_states = self.n_choices = 0
        self.members: defaultdict[str, list[int]] = defaultdict(list)
        self.names, self.bracket_codes = {"": 0}, {"": 0}
        self.actions, self.brackets, self.amounts = array("q"), array("q"), array("d")
        self.reward_codes = {"state": array("q"), "action": array("q")}
        self.indices, self.probabilities = array("q"), array("d")

    def read(self, lines: Iterator[tuple[int, str]]) -> None:
        """Parse each line as a state, an action or a transition."""
        indices, probabilities, position = self.indices, self.probabilities, 0
        read = self._number if self.placeholders else parse_real
        for line, text in lines:
            text = text.strip()
            try:
                if position and text[:1].isdigit():
                    next_state, probability = text.split(":")
                    indices.extend((line, self.n_choices - 1, int(next_state)))
                    probabilities.append(read(probability))
                elif (match := _ACTION.fullmatch(text)) and self.n_states:
                    self._add_action(line, position, match[1].strip(), match[2])
                    position += 1
                elif match := _STATE.fullmatch(text):
                    position = 0
                    self._add_state(line, *match.groups())
                elif text and not text.startswith("//"):
                    raise self.source.syntax_error(line, text.split(), _EXPECTED_LINE)
            except FileError:
                raise
            except (ValueError, OverflowError) as error:
                raise self.source.syntax_error(line, text.split(), _EXPECTED_LINE, error) from None

    def entries(self) -> TransitionEntries:
        lines, actions, next_states = np.asarray(self.indices).reshape(-1, 3).T
        action_lines, states, positions, names = np.asarray(self.actions).reshape(-1, 4).T
        used = np.bincount(actions, minlength=action_lines.size) > 0
        self.source.require(
            used, action_lines, "this action of state {} has no transitions.", states
        )
        columns = states[actions], positions[actions], next_states, np.asarray(self.probabilities)
        return TransitionEntries(self.source, lines, *columns, names[actions], [*self.names])

    def rewards(
        self, declared: list[tuple[int, str]], transitions: ExplicitModel
    ) -> dict[str, Array]:
        """For each reward model, the reward of each transition: its state's plus its action's."""
        (lines, widths), amounts = np.reshape(self.brackets, (-1, 2)).T, np.asarray(self.amounts)
        names = _reward_names(self.source, declared, int(widths[0]) if widths.size else 0)
        require_memory(24 * len(names) * transitions.states.size, f"{len(names):,} reward models")
        problem = f"expected a reward for each of {len(names)} reward models, and there are {{}}."
        self.source.require(widths == len(names), lines, problem, widths)
        self.source.require(np.isfinite(amounts), lines.repeat(len(names)), NOT_FINITE, amounts)
        table = np.r_[np.zeros(len(names)), amounts].reshape(lines.size + 1, len(names))
        of_actions = np.asarray(self.reward_codes["action"])[np.asarray(self.indices)[1::3]]
        of_actions = np.r_[of_actions, np.zeros(transitions.deadlocks.sum(), np.int64)]
        of_states = np.asarray(self.reward_codes["state"])[transitions.states]
        return {name: x[of_states] + x[of_actions] for name, x in zip(names, table.T, strict=True)}

    def _add_state(self, line: int, state: str, rewards: str | None, labels: str) -> None:
        if int(state) != self.n_states:
            raise self.source.error(line, f"expected state {self.n_states}, not {state:.40}.")
        if labels := labels.strip():
            if labels[0] in "!{":
                raise unsupported_type(self.source, line, "CTMC" if labels[0] == "!" else "POMDP")
            for quoted, bare in _LABEL.findall(labels):
                if bare[:1] in ("[", "]", '"'):
                    raise ValueError(bare)
                self.members[quoted or bare].append(self.n_states)
        self.reward_codes["state"].append(self._reward_code(line, rewards) if rewards else 0)
        self.n_states += 1

    def _add_action(self, line: int, position: int, name: str, rewards: str | None) -> None:
        if self.dtmc and position:
            raise self.source.error(line, "a state of a DTMC has only one action.")
        is_named = name not in ("__NOLABEL__", str(position))
        code = self.names.setdefault(name, len(self.names)) if is_named else 0
        self.actions.extend((line, self.n_states - 1, position, code))
        self.reward_codes["action"].append(self._reward_code(line, rewards) if rewards else 0)
        self.n_choices += 1

    def _reward_code(self, line: int, text: str) -> int:
        if (code := self.bracket_codes.get(text)) is None:
            code = self.bracket_codes[text] = len(self.bracket_codes)
            self.amounts.extend(map(self._number, text.split(",")))
            self.brackets.extend((line, text.count(",") + 1))
        return code

    def _number(self, text: str) -> float:
        if self.placeholders and text.strip() in self.placeholders:
            return self.placeholders[text.strip()]
        return parse_real(text)
