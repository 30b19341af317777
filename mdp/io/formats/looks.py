"""Saying what a file is, when it is not one that Bellmark reads."""

import re
from pathlib import Path

from mdp.errors import FileError
from mdp.io.archive import FilePath, open_file

_TABLE = "Save the model as a transition table."
_EXPORT = "Export its explicit model with PRISM (-exportmodel) or Storm (--exportbuild), as .drn."
_UNPACK = "Unpack it first."
_COMPANION = "Load the .tra that shares its stem, and this file is read with it."

_PROGRAM = "a PRISM program", _EXPORT
_BY_SUFFIX = {
    **dict.fromkeys([".nm", ".pm", ".sm", ".prism"], _PROGRAM),
    ".jani": ("a JANI model", _EXPORT),
    ".pomdpx": ("a factored POMDP in XML", "Convert it to Cassandra's .pomdp format."),
    ".umb": ("a model in the binary UMB format", _EXPORT),
    **dict.fromkeys([".lab", ".sta", ".srew", ".trew", ".rew"], ("a companion file", _COMPANION)),
}
_BY_BYTES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0": ("an image", ""),
    rb"%PDF-": ("a PDF document", _TABLE),
    rb"\x80[\x02-\x05]": ("a Python pickle", "Opening one can run code: use model.save instead."),
    rb"\x93NUMPY": ("one NumPy array", "Pass what numpy.load gives to MDP.from_arrays."),
    rb"\x89HDF": ("an HDF5 file", "Pass its arrays to MDP.from_arrays."),
    rb"PAR1|ARROW1": ("a Parquet or Arrow table", "Pass its DataFrame to MDP.from_transitions."),
    rb"SQLite format 3": ("an SQLite database", _TABLE),
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Office file", "Save the table as .csv or .xlsx."),
    rb"\x1f\x8b|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": ("compressed", _UNPACK),
    rb"# Created by Octave": ("in Octave's text format", "Save it again with save -v7."),
}
_BY_TEXT = {
    r"\A\s*type +\w+\s+(height|width) +\d+": (
        "a MovingAI map",
        "Pass its rows to mdp.gridworld, with a goal and a legend that makes @ and T walls.",
    ),
    r"^[ \t]*+(endmodule\b|\w++ *+: *+\[.{1,80}\.\..{1,80};)": _PROGRAM,
    r"^@type: *\w+": ("a DRN file", "Give it the suffix .drn."),
    r"(?i)\A\s*(dtmc|mdp|ctmc)\s+\d+ +\d+ +\d|\A# Transitions \(": (
        "a model checker's explicit file",
        "Give it the suffix .tra, or .pexp if it has several sections.",
    ),
    r'\A\s*(\{\s*["}]|\[\s*[{"])': ("JSON", _TABLE),
    r"\A\s*\[\s*\[": ("JSON, or nested lists", "Pass the arrays to MDP.from_arrays."),
    r"(?i)\A\s*<(\?xml|!doctype|html|svg)": ("XML or HTML", _TABLE),
    r"\A(\d+ \d+( \d+)?\r?\n)?((\d+( *, *|[ \t]+)){2}(\d+ )?(1|[01]?\.\d+(e-\d+)?) *\r?\n){4}": (
        "a list of transitions with no header",
        "Add a header such as state,action,next_state,probability,reward, and any columns that "
        "it lacks; or, for PRISM's file, give it the suffix .tra.",
    ),
}
_HEAD = 20_000


def refuse_by_bytes(path: FilePath) -> None:
    """Refuse a file whose first bytes are another format's."""
    with open_file(path) as file:
        head = file.read(32)
    for pattern, kind in _BY_BYTES.items():
        if re.match(pattern, head, re.DOTALL):
            raise _error(path, "is", *kind)


def refuse_by_text(path: FilePath, text: str) -> None:
    """Refuse a text that is no table or matrix, and has the marks of another format."""
    head = re.sub(r"\n\s*\n", "\n", text[:_HEAD])
    for pattern, kind in _BY_TEXT.items():
        if re.search(pattern, head, re.MULTILINE):
            raise _error(path, "looks like", *(by_suffix(path) or kind))


def by_suffix(path: FilePath) -> tuple[str, str] | None:
    """What a file's suffix says that it is, with advice, if that is a format that is not read."""
    return _BY_SUFFIX.get(Path(path).suffix.lower())


def refuse_by_suffix(path: FilePath) -> None:
    """Refuse a file that nothing could read, if its suffix is another format's."""
    if kind := by_suffix(path):
        raise _error(path, "looks like", *kind)


def _error(path: FilePath, verb: str, what: str, advice: str) -> FileError:
    return FileError(f"{path} {verb} {what}, which is not read as a model. {advice}".rstrip())
