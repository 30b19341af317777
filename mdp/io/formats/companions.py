"""Finding the files that belong with a .tra."""

import re
from dataclasses import dataclass
from pathlib import Path

from mdp.errors import FileError
from mdp.io.archive import FilePath
from mdp.io.formats.source import Source, plain_name, read_source, warn_about

# What may follow the stem. A reward model's number, or its name, comes first.
_ENDING = re.compile(
    r"(?P<suffix>\.(?:lab|sta|obs))"
    r"|(?P<number>\d*)(?P<prisms>\.[st]rew)"
    r"|(?:\.(?P<name>[^.]+))?(?P<storms>\.(?:state|trans)\.rew)"
    r"|(?P<unread>\.(?:rewi?|chlab|choicelab|clab|pla))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Part:
    """A companion, or a section of a .pexp. Rewards with the same `structure` add up."""

    source: Source
    suffix: str
    structure: str = ""


def find_companions(path: FilePath) -> list[Part]:
    """The files that share a .tra's stem: beside it or, from a folder tra/, in lab/ and rew/."""
    main = Path(path).expanduser()
    stem, home = plain_name(main).stem, main.absolute().parent
    beside = _sharing(stem, main.parent)
    # With dice2.tra there, dice2.srew is not the second reward model of dice.tra.
    rivals = {plain_name(x).stem for x in beside if plain_name(x).suffix.lower() == ".tra"} - {stem}
    if home.name == "tra":
        beside += _sharing(stem, home.parent / "lab") + _sharing(stem, home.parent / "rew")
    found: dict[tuple[str, str], Path] = {}
    # Of a file and its compressed copy, the one that is stored as the .tra is stored comes first.
    packing = main.name.removeprefix(plain_name(main).name)
    for file in sorted(beside, key=lambda x: x.name != plain_name(x).name + packing):
        name = plain_name(file).name
        ending = _ENDING.fullmatch(name, len(stem))
        if not ending or any(
            name.startswith(x) and _ENDING.fullmatch(name, len(x)) for x in rivals
        ):
            continue
        if ending["unread"]:
            warn_about(file, "this kind of companion is not read.")
            continue
        suffix = (ending["suffix"] or ending["prisms"] or ending["storms"]).lower()
        found.setdefault((ending["number"] or ending["name"] or "", suffix), file)
    in_order = sorted(found, key=lambda key: (key[0].rjust(20), key[1]))
    return [Part(read_source(found[key]), key[1], key[0]) for key in in_order]


def _sharing(stem: str, folder: Path) -> list[Path]:
    try:
        files = folder.iterdir() if folder.is_dir() else ()
        return sorted(x for x in files if x.name.startswith(stem) and not x.is_dir())
    except OSError as error:
        raise FileError(f"Cannot look for companions in {folder}: {error.strerror}.") from error
