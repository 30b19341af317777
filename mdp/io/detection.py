"""Telling what a file holds: which kind of table, or which format that is not read."""

import re
from collections.abc import Sequence

from mdp.errors import FileError
from mdp.io.archive import UNREAD_SUFFIXES, WORKBOOK_SUFFIXES
from mdp.io.files import FilePath, first_bytes, read_text, suffix_of
from mdp.io.kinds import CONTROLLER, MODEL, POLICY
from mdp.io.tables.table import InputTable
from mdp.io.tables.text import find_header, no_header_error, text_table
from mdp.io.tables.transitions import CHAIN_COLUMNS
from mdp.models.column_roles import role_of

_SAVE_AS_TABLE = "Save the model as a transition table."
_EXPORT = "Export its explicit model with PRISM (-exportmodel) or Storm (--exportbuild), as .drn."
_UNPACK = "Unpack it first."
_LOAD_THE_TRA = "Load the .tra that shares its stem, and this file is read with it."

_PRISM_PROGRAM = "a PRISM program", _EXPORT
# Formats that are not read, each with its description and advice.
UNREAD_MODELS = {
    **dict.fromkeys([".nm", ".pm", ".sm", ".prism"], _PRISM_PROGRAM),
    ".jani": ("a JANI model", _EXPORT),
    ".pomdpx": ("a factored POMDP in XML", "Convert it to Cassandra's .pomdp format."),
    ".umb": ("a model in the binary UMB format", _EXPORT),
    **dict.fromkeys(
        [".lab", ".sta", ".srew", ".trew", ".rew"], ("a companion file", _LOAD_THE_TRA)
    ),
}
_BY_BYTES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0": ("an image", ""),
    rb"%PDF-": ("a PDF document", _SAVE_AS_TABLE),
    rb"\x80[\x02-\x05]": ("a Python pickle", "Opening one can run code: use model.save instead."),
    rb"\x93NUMPY": ("one NumPy array", "Pass what numpy.load gives to MDP.from_arrays."),
    rb"\x89HDF": ("an HDF5 file", "Pass its arrays to MDP.from_arrays."),
    rb"PAR1|ARROW1": ("a Parquet or Arrow table", "Pass its DataFrame to MDP.from_transitions."),
    rb"SQLite format 3": ("an SQLite database", _SAVE_AS_TABLE),
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Office file", "Save the table as .csv or .xlsx."),
    rb"\x1f\x8b|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": ("compressed", _UNPACK),
    rb"# Created by Octave": ("in Octave's text format", "Save it again with save -v7."),
}
_BY_TEXT = {
    r"\A\s*type +\w+\s+(height|width) +\d+": (
        "a MovingAI map",
        "Pass its rows to mdp.gridworld, with a goal and a legend that makes @ and T walls.",
    ),
    r"^[ \t]*+(endmodule\b|\w++ *+: *+\[.{1,80}\.\..{1,80};)": _PRISM_PROGRAM,
    r"^@type: *\w+": ("a DRN file", "Give it the suffix .drn."),
    r"(?i)\A\s*(dtmc|mdp|ctmc)\s+\d+ +\d+ +\d|\A# Transitions \(": (
        "a model checker's explicit file",
        "Give it the suffix .tra, or .pexp if it has several sections.",
    ),
    r'\A\s*(\{\s*["}]|\[\s*[{"])': ("JSON", _SAVE_AS_TABLE),
    r"\A\s*\[\s*\[": ("JSON, or nested lists", "Pass the arrays to MDP.from_arrays."),
    r"(?i)\A\s*<(\?xml|!doctype|html|svg)": ("XML or HTML", _SAVE_AS_TABLE),
    r"\A(\d+ \d+( \d+)?\r?\n)?((\d+( *, *|[ \t]+)){2}(\d+ )?(1|[01]?\.\d+(e-\d+)?) *\r?\n){4}": (
        "a list of transitions with no header",
        "Add a header such as state,action,next_state,probability,reward, and any columns that "
        "it lacks; or, for PRISM's file, give it the suffix .tra.",
    ),
}
_SEARCHED_CHARACTERS = 20_000


def table_kind(names: Sequence[object]) -> str | None:
    """Whether a table with this header holds a MODEL (or a log), a POLICY or a CONTROLLER."""
    roles = {role_of(name) for name in names}
    if roles.issuperset(CHAIN_COLUMNS):
        return MODEL
    if not roles >= {"state", "action"}:  # "observation" is one of the names for a state.
        return None
    if "next_state" in roles:
        return MODEL
    headings = {str(name).casefold() for name in names}
    return CONTROLLER if headings >= {"node", "action", "observation", "next_node"} else POLICY


def read_table_or_text(path: FilePath, roles: Sequence[str]) -> InputTable | str:
    """The table in a file, or its text if it has no header. `roles` choose a workbook's sheet."""
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        from mdp.io.workbooks import open_workbook  # openpyxl is slow to import.

        with open_workbook(path) as book:
            if (found := book.find_header(roles)) is None:
                raise no_header_error(path, roles)
            return book.table(*found)
    text = read_table_text(path)
    if header := find_header(text):
        return text_table(text, header, path)
    refuse_binary(text, path)
    return text


def read_table_text(path: FilePath) -> str:
    """The text of a file, unless its suffix is that of a table format that is not read."""
    if (suffix := suffix_of(path)) in UNREAD_SUFFIXES:
        raise FileError(f"{path}: {suffix} files are not read. Save the table as .csv or .xlsx.")
    return read_text(path)


def refuse_binary(text: str, path: FilePath) -> None:
    """Refuse binary data, or UTF-16 with no byte order mark, that happened to decode."""
    if "\0" in text[:4096]:
        raise FileError(f"{path} is not text in a known encoding. Save it as UTF-8 or .xlsx.")


def refuse_by_bytes(path: FilePath) -> None:
    """Refuse a file whose first bytes are another format's."""
    head = first_bytes(path, 32)
    for pattern, described in _BY_BYTES.items():
        if re.match(pattern, head, re.DOTALL):
            raise unsupported(path, "is", *described)


def refuse_by_text(path: FilePath, text: str) -> None:
    """Refuse a text that has the syntax of a format that is not read."""
    head = re.sub(r"\n\s*\n", "\n", text[:_SEARCHED_CHARACTERS])
    for pattern, described in _BY_TEXT.items():
        if re.search(pattern, head, re.MULTILINE):
            raise unsupported(path, "looks like", *UNREAD_MODELS.get(suffix_of(path), described))


def unsupported(path: FilePath, verb: str, what: str, advice: str) -> FileError:
    return FileError(f"{path} {verb} {what}, which is not read as a model. {advice}".rstrip())
