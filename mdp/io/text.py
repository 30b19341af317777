"""The text of a typed file."""

import os

from mdp.errors import FileError
from mdp.io.archive import FilePath, open_file

MAX_TEXT_BYTES = 2**30


def read_text(path: FilePath) -> str:
    """Read a file saved as UTF-8, as UTF-16 or UTF-32 with a mark, or as Windows-1252."""
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_TEXT_BYTES:
            raise FileError(
                f"{path} takes {size / 2**30:,.1f} GiB; the limit for text is "
                f"{MAX_TEXT_BYTES / 2**30:g} GiB. Keep larger models as .npz."
            )
        text = decoded(file.read(), path)
    if not text or text.isspace():
        raise FileError(f"{path} is empty.")
    return text


def decoded(data: bytes, path: FilePath) -> str:
    """The text of a file's bytes."""
    from charset_normalizer import from_bytes

    # Tables and maps are not prose. Judged as prose, UTF-8 arrows and Greek letters lose to other
    # code pages, so the sample is minimal and only whether the whole file decodes counts.
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    match = from_bytes(data, cp_isolation=encodings, steps=1, chunk_size=1).best()
    if match is None:
        raise FileError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(match)
