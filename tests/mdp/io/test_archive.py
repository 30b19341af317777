import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from mdp.errors import FileError
from mdp.io import archive
from mdp.io.archive import read_archive, write_archive
from mdp.io.files import atomic_write

HEADER = json.dumps({"format": "bellmark", "version": 1, "kind": "thing", "header": {}})


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


def test_arrays_and_header_come_back_and_numpy_opens_the_file(tmp_path):
    path = tmp_path / "new folder" / "thing.npz"
    arrays = {"a/b": np.arange(6, dtype=np.float32).reshape(2, 3).T, "none": np.empty((0, 2))}
    write_archive(path, "thing", {"n": np.int64(3), "big": 2**100, "limit": np.inf}, arrays)
    found = read_archive(path, kind="thing")
    assert found.header == {"n": 3, "big": 2**100, "limit": np.inf}
    for name, array in arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)
    with np.load(path) as plain:
        assert plain["a/b"].shape == (3, 2)
    with pytest.raises(FileError, match="holds a saved 'thing', not an MDP"):
        read_archive(path, kind="model")


def test_a_truncated_or_changed_byte_is_refused_or_harmless(tmp_path):
    path = tmp_path / "thing.npz"
    write_archive(path, "thing", {"n": 3}, {"a": np.arange(4)})
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(FileError, match=r"damaged or truncated|is empty"):
            read_archive(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            found = read_archive(path)
        except FileError:
            continue
        assert (found.header, list(found.arrays)) == ({"n": 3}, ["a"])
        assert found.arrays["a"].tolist() == [0, 1, 2, 3]


def test_an_array_that_claims_terabytes_is_refused_before_it_is_allocated(tmp_path):
    claim = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(claim, fields)
    path = zipped(tmp_path / "a.npz", {"header.json": HEADER, "a.npy": claim.getvalue()})
    with pytest.raises(FileError, match="claims 8,000,000,000,000 bytes and holds 0"):
        read_archive(path)


def test_a_zip_that_claims_terabytes_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("header.json", HEADER)
        file.writestr("a.npy", b"")
        file.getinfo("a.npy").file_size = 2**42
    with pytest.raises(FileError, match=r"claims to unpack to 4,096\.0 GiB"):
        read_archive(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (HEADER.replace('"version": 1', '"version": 99'), "format version 99.*Upgrade"),
        ("[]", "no kind and version"),
        ("[" * 100_000, "damaged"),
    ],
    ids=["newer", "foreign", "nested"],
)
def test_a_header_that_cannot_be_used_is_refused_by_cause(tmp_path, header, cause):
    with pytest.raises(FileError, match=cause):
        read_archive(zipped(tmp_path / "a.npz", {"header.json": header}))


def test_objects_are_neither_pickled_nor_unpickled(tmp_path):
    objects, pickled = np.array([{}], dtype=object), io.BytesIO()
    with pytest.raises(FileError, match="'a' holds Python objects"):
        write_archive(tmp_path / "a.npz", "thing", {}, {"a": objects})
    np.save(pickled, objects)
    path = zipped(tmp_path / "a.npz", {"header.json": HEADER, "a.npy": pickled.getvalue()})
    with pytest.raises(FileError, match="pickled objects"):
        read_archive(path)


def test_other_files_are_refused_by_cause(tmp_path):
    np.savez(tmp_path / "plain.npz", P=np.eye(2))
    (tmp_path / "text.npz").write_text("hello")
    causes = {"plain.npz": "from_arrays", "text.npz": "not an .npz", "no": "Cannot", "": "folder"}
    for name, cause in causes.items():
        with pytest.raises(FileError, match=cause):
            read_archive(tmp_path / name)


def test_what_could_not_be_read_back_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_HEADER_BYTES", 100)
    with pytest.raises(FileError, match="too large"):
        write_archive(tmp_path / "a.npz", "thing", {"text": "x" * 100}, {})
    assert not list(tmp_path.iterdir())


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_the_next_save_clears_a_killed_writers_temporary_file_and_keeps_a_live_ones(tmp_path):
    code = (
        "import sys; from mdp.io.files import atomic_write\n"
        "with atomic_write(sys.argv[1]): input('!')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (tmp_path / "mine.part").touch()
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "a.npz"], **pipes) as writer:
        writer.stdout.read(1)
        write_archive(tmp_path / "b.npz", "test", {}, {})
        assert len(list(tmp_path.glob(".*.part"))) == 1
        writer.kill()
    write_archive(tmp_path / "b.npz", "test", {}, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.npz", "mine.part"]
