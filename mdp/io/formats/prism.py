"""The explicit format of PRISM, and Storm's variant of it.

A .tra file lists the transitions. Companion files with the same stem give the states' variables
(.sta), their labels (.lab), and rewards by state (.srew, .state.rew) or by transition (.trew,
.trans.rew). A .pexp file holds all of these as sections.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import FileError
from mdp.io.files import FilePath, expand_home, warn_about
from mdp.io.formats.model_checkers import (
    NOT_FINITE,
    ExplicitModel,
    TransitionEntries,
    check_declared_count,
    first_duplicate,
    is_dtmc,
    occurrence_numbers,
    read_counts,
    start_label,
    unsupported_type,
)
from mdp.io.formats.source import SourceText, parse_real, read_source, uncompressed_name
from mdp.models.labels import Labels, record_type
from mdp.models.model import MDP

_MODEL_TYPE = re.compile(r"^# *Transitions *\((\w+)\)", re.MULTILINE | re.IGNORECASE)
_SECTION = re.compile(
    r"^(?:# Reward structure.*\n)?"
    r"# (Transitions|States|Observations|Labels|State rewards|Transition rewards)(?: \(\w+\))? *$",
    re.MULTILINE,
)
_SUFFIXES = {
    "Transitions": ".tra",
    "States": ".sta",
    "Observations": ".obs",
    "Labels": ".lab",
    "State rewards": ".srew",
    "Transition rewards": ".trew",
}

# What may follow the stem in a companion's name. A reward model's number or name comes first.
_COMPANION_ENDING = re.compile(
    r"(?P<suffix>\.(?:lab|sta|obs))"
    r"|(?P<number>\d*)(?P<prisms>\.[st]rew)"
    r"|(?:\.(?P<name>[^.]+))?(?P<storms>\.(?:state|trans)\.rew)"
    r"|(?P<unread>\.(?:rewi?|chlab|choicelab|clab|pla))",
    re.IGNORECASE,
)

_Lines = Iterator[tuple[int, list[str]]]

_NUMBERED_NAME = re.compile(r'(\d+) *= *"([^"]+)"\s*')
_FLAGS = {"true": True, "false": False}

_REWARD_NAME = re.compile(r'^# *Reward structure:? *"([^"\n]+)"', re.MULTILINE)
_STATE_REWARD_SUFFIXES = (".srew", ".state.rew")


class _Companion(NamedTuple):
    """A companion file, or a section of a .pexp. `structure` identifies its reward model."""

    source: SourceText
    suffix: str
    structure: str = ""


def load_tra(path: FilePath, discount: float | None) -> MDP:
    """The model in a .tra and the files that share its stem."""
    transitions, is_storm = _read_transitions(read_source(path))
    companions = _find_companions(path)
    if is_storm and not any(companion.suffix == ".lab" for companion in companions):
        warn_about(path, "no .lab file shares its stem, so it has no groups and starts in state 0.")
    return _build_model(transitions, companions, discount)


def load_pexp(path: FilePath, discount: float | None) -> MDP:
    """The model in a file whose sections are a .tra and its companions."""
    source, companions = read_source(path), list[_Companion]()
    heads, line, structure, reward_suffixes = list(_SECTION.finditer(source.text)), 1, 0, set[str]()
    bounds = pairwise([0, *(head.start() for head in heads[1:]), len(source.text)])
    for head, (start, stop) in zip(heads, bounds, strict=False):
        suffix = _SUFFIXES[head[1]]
        if suffix in (".srew", ".trew"):
            # A reward model is a section of state rewards, one of transition rewards, or both.
            if not reward_suffixes or suffix in reward_suffixes or ".trew" in reward_suffixes:
                structure, reward_suffixes = structure + 1, set()
            reward_suffixes.add(suffix)
        elif any(companion.suffix == suffix for companion in companions):
            raise source.error(line, f"this is a second section of {head[1].lower()}.")
        section = SourceText(path, source.text[start:stop], line)
        companions.append(_Companion(section, suffix, str(structure)))
        line += source.text.count("\n", start, stop)
    if not companions or companions[0].suffix != ".tra":
        raise source.error(None, "it does not begin with a section such as `# Transitions (MDP)`.")
    return _build_model(_read_transitions(companions[0].source)[0], companions[1:], discount)


def _build_model(
    transitions: ExplicitModel, companions: list[_Companion], discount: float | None
) -> MDP:
    groups, states = {}, None
    for source, suffix, _ in companions:
        if suffix == ".obs":
            raise unsupported_type(source, source.first_line, "POMDP")
        if suffix == ".sta":
            states = _read_states(source, transitions.n_states)
        elif suffix == ".lab":
            groups = _read_labels(source, transitions.n_states)
            if start_label(groups) is None:
                warn_about(source.path, "no state is labelled init, so the start is state 0.")
    return transitions.to_mdp(groups, _read_rewards(companions, transitions), states, discount)


def _read_transitions(source: SourceText) -> tuple[ExplicitModel, bool]:
    """The transitions, and whether they are Storm's, whose first line is a word and not counts."""
    body = source.words()
    line, words = next(body, (0, []))
    if not words:
        raise source.error(None, "it is empty.")
    _refuse_other_dialects(source, line, words)
    if len(words) == 1 and words[0].isalpha():
        dtmc = is_dtmc(source, line, words[0])
        entries = _read_entries(source, body, "probability", dtmc=dtmc)
        if not entries.states.size:
            raise source.error(None, "it has no transitions.")
        n_states = int(max(entries.states.max(), entries.next_states.max())) + 1
        return ExplicitModel(entries, n_states, dtmc=dtmc), True
    dtmc = len(words) == 2
    if kind := _MODEL_TYPE.search(source.text, 0, 10_000):
        dtmc = is_dtmc(source, source.line_at(kind.start()), kind[1])
    elif not all(word.isdecimal() for word in words):
        raise source.syntax_error(line, words, "mdp`, `dtmc` or `STATES [CHOICES] TRANSITIONS")
    counts = read_counts(source, line, words, f"STATES {'' if dtmc else 'CHOICES '}TRANSITIONS")
    second = next((words for at, words in source.words() if at > line), [])
    if not dtmc and len(second) == 3 and all(word.isdecimal() for word in second):
        raise unsupported_type(source, line + 1, "LTS")
    entries = _read_entries(source, body, "probability", dtmc=dtmc)
    check_declared_count(source, line, counts[-1], entries.states.size, "transitions")
    transitions = ExplicitModel(entries, counts[0], dtmc=dtmc)
    if not dtmc:
        check_declared_count(source, line, counts[1], transitions.n_choices, "choices")
    return transitions, False


def _refuse_other_dialects(source: SourceText, line: int, words: list[str]) -> None:
    text = " ".join(words[:9])
    if re.match(r"\d+:\d+ \d+ \d+$", text):
        raise unsupported_type(source, line, "SMG")
    if re.fullmatch(r"\d+ \d+ \d+ \d+", text) and re.search(r"\n- - ", source.text[:10_000]):
        raise unsupported_type(source, line, "POMDP")
    for tool, pattern in (("MRMC", r"STATES \d"), ("MATLAB", r"\w+ = sparse\(")):
        if re.match(pattern, text):
            raise source.error(line, f"it was exported for {tool}. Export it as plain text.")


def _find_companions(path: FilePath) -> list[_Companion]:
    """The files that share a .tra's stem: beside it or, from a folder tra/, in lab/ and rew/."""
    main = expand_home(path)
    stem, home = uncompressed_name(main).stem, main.absolute().parent
    beside = _files_with_stem(stem, main.parent)
    # With dice2.tra there, dice2.srew is not the second reward model of dice.tra.
    names = [uncompressed_name(file) for file in beside]
    other_stems = {name.stem for name in names if name.suffix.lower() == ".tra"} - {stem}
    if home.name == "tra":
        for folder in "lab", "rew":
            beside += _files_with_stem(stem, home.parent / folder)
    found: dict[tuple[str, str], Path] = {}
    # Of a file and its compressed copy, prefer the one that is compressed as the .tra is.
    compression = main.name.removeprefix(uncompressed_name(main).name)
    for file in sorted(beside, key=lambda x: x.name != uncompressed_name(x).name + compression):
        name = uncompressed_name(file).name
        ending = _COMPANION_ENDING.fullmatch(name, len(stem))
        if not ending or any(
            name.startswith(x) and _COMPANION_ENDING.fullmatch(name, len(x)) for x in other_stems
        ):
            continue
        if ending["unread"]:
            warn_about(file, "this kind of companion is not read.")
            continue
        suffix = (ending["suffix"] or ending["prisms"] or ending["storms"]).lower()
        found.setdefault((ending["number"] or ending["name"] or "", suffix), file)
    in_order = sorted(found, key=lambda key: (key[0].rjust(20), key[1]))
    return [_Companion(read_source(found[key]), key[1], key[0]) for key in in_order]


def _files_with_stem(stem: str, folder: Path) -> list[Path]:
    try:
        files = folder.iterdir() if folder.is_dir() else ()
        return sorted(x for x in files if x.name.startswith(stem) and not x.is_dir())
    except OSError as error:
        raise FileError(f"Cannot look for companions in {folder}: {error.strerror}.") from error


def _read_entries(source: SourceText, body: _Lines, value: str, *, dtmc: bool) -> TransitionEntries:
    """Read a line for each transition or, in PRISM's "rows" dialect, for each choice."""
    first = next(body, None)
    in_rows = first is not None and all(":" in word or _is_name(word) for word in first[1][1:2])
    indices, values = array("q"), array("d")
    name_codes: defaultdict[str, int] = defaultdict(lambda: len(name_codes), {"": 0})
    if in_rows:
        form = f"state {value}:next_state ... [action]"
    else:
        form = f"state {'' if dtmc else 'choice '}next_state {value} [action]"
    width, n_choices = 3 if dtmc else 4, defaultdict[int, int](int)
    for line, words in chain([first] if first else [], body):
        try:
            if in_rows:
                state = int(words[0])
                name_code = name_codes[words.pop() if words[1:] and _is_name(words[-1]) else ""]
                for word in words[1:]:
                    value_text, next_state = word.split(":")
                    indices.extend((line, state, n_choices[state], int(next_state), name_code))
                    values.append(parse_real(value_text))
                n_choices[state] += not dtmc
                continue
            values.append(parse_real(words[width - 1]))
            name_code = 0
            if len(words) > width:
                [word] = words[width:]
                if word not in name_codes and not _is_name(word):
                    raise ValueError(word)
                name_code = name_codes[word]
            choice = 0 if dtmc else int(words[1])
            indices.extend((line, int(words[0]), choice, int(words[width - 2]), name_code))
        except (ValueError, IndexError, OverflowError) as error:
            raise source.syntax_error(line, words, form, error) from None
    lines, states, choices, entered, names = np.asarray(indices).reshape(-1, 5).T
    columns = states, choices, entered, np.asarray(values), names
    return TransitionEntries(source, lines, *columns, [*name_codes])


def _is_name(word: str) -> bool:
    return ":" not in word and word[0] not in "0123456789.+-"


def _read_labels(source: SourceText, n_states: int) -> dict[str, list[int]]:
    """Each label's states, in PRISM's grammar or in Storm's."""
    body = source.words()
    if re.match(r"\s*#DECLARATION\s", source.text, re.IGNORECASE):
        if not (end := re.search(r"#END\b", source.text, re.IGNORECASE)):
            raise source.error(None, "no #END follows the names under #DECLARATION.")
        names = {name: name for name in source.text[: end.start()].split()[1:]}
        body = SourceText(source.path, source.text[end.end() :], source.line_at(end.end())).words()
    else:
        line, words = next(body, (source.first_line, []))
        if not words or _NUMBERED_NAME.sub("", " ".join(words)):
            form = '#DECLARATION` or `0="init" 1="deadlock" ...'
            raise source.syntax_error(line, words, form)
        names = dict(_NUMBERED_NAME.findall(" ".join(words)))
    members: dict[str, list[int]] = {name: [] for name in names.values()}
    for line, words in body:
        first, _, attached = words[0].partition(":")
        if not first.isdecimal() or len(first) > 18 or (state := int(first)) >= n_states:
            raise source.error(line, f"{first!r:.40} is not a state from 0 to {n_states - 1}.")
        for word in [attached, *words[1:]] if attached else words[1:]:
            if word in names:
                members[names[word]].append(state)
            elif word != ":":
                raise source.error(line, f"the label {word!r:.40} has not been declared.")
    return members


def _read_states(source: SourceText, n_states: int) -> Labels | None:
    """States as namedtuples of their variables, or None if these do not tell them apart."""
    body = source.words()
    top, words = next(body, (source.first_line, []))
    if not (header := re.fullmatch(r"\(([\w.,]*)\)", "".join(words))):
        raise source.syntax_error(top, words, "(variable,variable,...)")
    fields, rows = tuple(header[1].split(",")), dict[int, tuple[Any, ...]]()
    parse = cache(_parse_value)
    for line, words in body:
        try:
            first, listed = "".join(words).split(":")
            state, row = int(first), tuple(map(parse, listed[1:-1].split(",")))
            if len(row) != len(fields) or listed[0] + listed[-1] != "()":
                raise ValueError(listed)
        except ValueError:
            raise source.syntax_error(line, words, f"state:{header[0]}") from None
        if not 0 <= state < n_states or rows.setdefault(state, row) is not row:
            raise source.error(line, f"state {state} is given twice, or is not in the model.")
    if len(rows) < n_states:
        raise source.error(None, f"it has {len(rows):,} of the model's {n_states:,} states.")
    ordered = [rows[state] for state in range(n_states)]
    if len(set(ordered)) < n_states:
        warn_about(source.path, "two states have the same values, so states are numbered instead.")
        return None
    if (table := np.array(ordered)).dtype.kind == "i" and bool not in map(type, ordered[0]):
        return Labels(table, "state", fields)
    return Labels(map(record_type("State", fields)._make, ordered))


def _parse_value(text: str) -> Any:
    if text in _FLAGS:
        return _FLAGS[text]
    return int(text) if text.lstrip("-").isdecimal() else parse_real(text)


def _read_rewards(companions: list[_Companion], transitions: ExplicitModel) -> dict[str, Array]:
    """For each reward model, the reward of each transition: its own plus its state's."""
    files = [companion for companion in companions if companion.suffix.endswith("rew")]
    require_memory(24 * len(files) * transitions.states.size, f"{len(files):,} reward files")
    stated = [_REWARD_NAME.search(file.source.text, 0, 10_000) for file in files]
    names = {file.structure: name[1] for file, name in zip(files, stated, strict=True) if name}
    rewards: dict[str, Array] = {}
    given: dict[tuple[str, bool], SourceText] = {}
    for (source, suffix, structure), own in zip(files, stated, strict=True):
        default_name = f"reward{structure}" if structure.isdigit() else structure or "reward"
        name = own[1] if own else names.get(structure, default_name)
        earlier = given.setdefault((name, suffix in _STATE_REWARD_SUFFIXES), source)
        if earlier is not source:
            problem = f"{earlier.path} also gives these rewards of {name!r}. Keep one of them."
            raise source.error(None, problem)
        rewards[name] = rewards.get(name, 0.0) + _read_reward_file(source, suffix, transitions)
    if len(rewards) == 1 and not names and files[0].structure.isdigit():
        return {"reward": rewards[name]}  # One reward model with no name needs no number.
    return rewards


def _read_reward_file(source: SourceText, suffix: str, transitions: ExplicitModel) -> Array:
    body, by_state = source.words(), suffix in _STATE_REWARD_SUFFIXES
    line, counts = 0, []
    if suffix in (".srew", ".trew"):
        form = "STATES ENTRIES" if by_state or transitions.dtmc else "STATES CHOICES ENTRIES"
        line, words = next(body, (source.first_line, []))
        counts = read_counts(source, line, words, form)
        check_declared_count(source, line, counts[0], transitions.n_states, "states")
        if len(counts) == 3 and counts[1] != transitions.keys.size:
            check_declared_count(source, line, counts[1], transitions.n_choices, "choices")
    if by_state:
        rewards, n_entries = _state_rewards(source, body, transitions)
    else:
        entries = _read_entries(source, body, "reward", dtmc=transitions.dtmc)
        rewards, n_entries = _transition_rewards(entries, transitions), entries.states.size
    if counts:
        check_declared_count(source, line, counts[-1], n_entries, "entries")
    elif not n_entries:
        warn_about(source.path, "it is empty, so its rewards are 0.")
    return rewards


def _state_rewards(
    source: SourceText, body: _Lines, transitions: ExplicitModel
) -> tuple[Array, int]:
    indices, values = array("q"), array("d")
    for line, words in body:
        try:
            state, value = words
            indices.extend((line, int(state)))
            values.append(parse_real(value))
        except (ValueError, OverflowError) as error:
            raise source.syntax_error(line, words, "state reward", error) from None
    (lines, states), rewards = np.asarray(indices).reshape(-1, 2).T, np.asarray(values)
    known = (states >= 0) & (states < transitions.n_states)
    source.require(known, lines, "there is no state {}.", states)
    source.require(np.isfinite(rewards), lines, NOT_FINITE, rewards)
    if (duplicate := first_duplicate(states)) is not None:
        raise source.error(lines[duplicate], f"state {states[duplicate]} is given a second reward.")
    return np.bincount(states, rewards, transitions.n_states)[transitions.states], states.size


def _transition_rewards(entries: TransitionEntries, transitions: ExplicitModel) -> Array:
    source, lines = entries.source, entries.lines
    entries.check_states(transitions.n_states)
    source.require(np.isfinite(entries.values), lines, NOT_FINITE, entries.values)
    problem = "the model has no such transition to state {}. Its files must be of one export."
    keys = transitions.pairs << 32 | transitions.next_states
    known, positions = np.unique(keys, return_inverse=True)
    pairs, is_choice = _search_sorted(transitions.keys, entries.states << 32 | entries.choices)
    found, is_transition = _search_sorted(known, pairs << 32 | entries.next_states)
    source.require(is_choice & is_transition, lines, problem, entries.next_states)
    parallel, rewarded = np.bincount(positions), np.bincount(found, minlength=known.size)
    ordinals = occurrence_numbers(found)
    problem = "this transition to state {} is given a second reward."
    source.require(ordinals < parallel[found], lines, problem, entries.next_states)
    if not transitions.dtmc:  # A choice's reward is repeated on each of its transitions.
        totals = np.bincount(found, entries.values, known.size)
        return (totals / np.maximum(rewarded, 1))[positions]

    # A DTMC has a line for each action that makes a transition. PRISM lists their rewards in the
    # same order, but without the actions' names, and leaves out those that are 0.
    order, firsts = np.argsort(positions, kind="stable"), np.cumsum(parallel) - parallel
    differs = transitions.probabilities != transitions.probabilities[order[firsts]][positions]
    is_ambiguous = (rewarded < parallel) & (np.bincount(positions, differs) > 0)
    problem = (
        "several actions make this transition to state {}, and the file does not say which has "
        "the reward. List a reward, even 0, for each, or export the model as an MDP."
    )
    source.require(~is_ambiguous[found], lines, problem, entries.next_states)
    return np.bincount(order[firsts[found] + ordinals], entries.values, positions.size)


def _search_sorted(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    """The position of each of `wanted` in a sorted array, and whether it is present."""
    positions = np.minimum(np.searchsorted(ordered, wanted), ordered.size - 1)
    return positions, ordered[positions] == wanted
