"""PRISM's and Storm's explicit files: a .tra with its companions, or one .pexp."""

import re
from itertools import pairwise

import numpy as np

from mdp.io.archive import FilePath
from mdp.io.formats.checkers import Transitions, is_chain
from mdp.io.formats.companions import Part, find_companions
from mdp.io.formats.entries import check_count, read_counts, read_entries
from mdp.io.formats.labelling import read_labels, read_states
from mdp.io.formats.rewards import read_rewards
from mdp.io.formats.source import Source, read_source, warn_about
from mdp.models.model import MDP

_KIND = re.compile(r"^# *Transitions *\((\w+)\)", re.MULTILINE | re.IGNORECASE)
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


def load_tra(path: FilePath, discount: float | None) -> MDP:
    """The model in a .tra and the files that share its stem."""
    transitions, is_storms = _read_transitions(read_source(path))
    parts = find_companions(path)
    if is_storms and not any(part.suffix == ".lab" for part in parts):
        warn_about(
            path, "no .lab file shares its stem, so it has no groups, and starts in state 0."
        )
    return _model(transitions, parts, discount)


def load_pexp(path: FilePath, discount: float | None) -> MDP:
    """The model in a file whose sections are a .tra and its companions."""
    whole, parts = read_source(path), list[Part]()
    heads, line, structure, seen = list(_SECTION.finditer(whole.text)), 1, 0, set[str]()
    cuts = pairwise([0, *(head.start() for head in heads[1:]), len(whole.text)])
    for head, (start, stop) in zip(heads, cuts, strict=False):
        suffix = _SUFFIXES[head[1]]
        if suffix in (".srew", ".trew"):
            if not seen or suffix in seen or ".trew" in seen:
                structure, seen = structure + 1, set()
            seen.add(suffix)
        elif any(part.suffix == suffix for part in parts):
            raise whole.error(line, f"this is a second section of {head[1].lower()}.")
        parts.append(Part(Source(path, whole.text[start:stop], line), suffix, str(structure)))
        line += whole.text.count("\n", start, stop)
    if not parts or parts[0].suffix != ".tra":
        raise whole.error(None, "it does not begin with a section such as `# Transitions (MDP)`.")
    return _model(_read_transitions(parts[0].source)[0], parts[1:], discount)


def _model(transitions: Transitions, parts: list[Part], discount: float | None) -> MDP:
    groups, states = {}, None
    for part in parts:
        if part.suffix == ".obs":
            is_chain(part.source, part.source.first, "POMDP")
        elif part.suffix == ".sta":
            states = read_states(part.source, transitions.n_states)
        elif part.suffix == ".lab":
            groups = read_labels(part.source, transitions.n_states)
            if not np.any(groups.get("init", False)):
                warn_about(part.source.path, "no state is labelled init, so the start is state 0.")
    return transitions.model(groups, read_rewards(parts, transitions), states, discount)


def _read_transitions(source: Source) -> tuple[Transitions, bool]:
    """The transitions, and whether they are Storm's, whose first line is a word and not counts."""
    body = source.words()
    line, words = next(body, (0, []))
    if not words:
        raise source.error(None, "it is empty.")
    _refuse_other_dialects(source, line, words)
    if len(words) == 1 and words[0].isalpha():
        chain = is_chain(source, line, words[0])
        entries = read_entries(source, body, "probability", chain=chain)
        if not entries.states.size:
            raise source.error(None, "it has no transitions.")
        n_states = int(max(entries.states.max(), entries.next_states.max())) + 1
        return Transitions(entries, n_states, chain=chain), True
    chain = len(words) == 2
    if kind := _KIND.search(source.text, 0, 10_000):
        chain = is_chain(source, source.first + source.text.count("\n", 0, kind.start()), kind[1])
    elif not all(word.isdecimal() for word in words):
        raise source.misread(line, words, "mdp`, `dtmc` or `STATES [CHOICES] TRANSITIONS")
    counts = read_counts(source, line, words, f"STATES {'' if chain else 'CHOICES '}TRANSITIONS")
    second = next((words for at, words in source.words() if at > line), [])
    if not chain and len(second) == 3 and all(word.isdecimal() for word in second):
        is_chain(source, line + 1, "LTS")
    entries = read_entries(source, body, "probability", chain=chain)
    check_count(source, line, counts[-1], entries.states.size, "transitions")
    transitions = Transitions(entries, counts[0], chain=chain)
    if not chain:
        check_count(source, line, counts[1], transitions.n_choices, "choices")
    return transitions, False


def _refuse_other_dialects(source: Source, line: int, words: list[str]) -> None:
    text = " ".join(words[:9])
    if re.match(r"\d+:\d+ \d+ \d+$", text):
        is_chain(source, line, "SMG")
    if re.fullmatch(r"\d+ \d+ \d+ \d+", text) and re.search(r"\n- - ", source.text[:10_000]):
        is_chain(source, line, "POMDP")
    for tool, pattern in (("MRMC", r"STATES \d"), ("MATLAB", r"\w+ = sparse\(")):
        if re.match(pattern, text):
            raise source.error(line, f"it was exported for {tool}. Export it as plain text.")
