"""A large text is split in bulk, and must give what it gives a row at a time."""

import ast
import csv
import io
import warnings
from random import Random

import pytest

from mdp import FileError, load
from mdp.io.tables import bulk, rows
from mdp.io.tables.labels import parse_label
from mdp.io.tables.numerals import Numerals

LABELS = ["a", "(0, 1)", "('x', 2)", "007", "7", "é ü", 'say "hi"', "one;two", "long" * 20, "NA"]
SLIPS = [
    lambda line, sep: "",
    lambda line, sep: sep * 4,
    lambda line, sep: f"{line}\n{line}",
    lambda line, sep: f"# a note{sep} and more\n{line}",
    lambda line, sep: f"---{sep}---\n{line}",
    lambda line, sep: f"\n\n{line}{sep}{sep}",
    lambda line, sep: f"{line}{sep}more",
    lambda line, sep: f'{line}"',
    lambda line, sep: f'"{line}',
    lambda line, sep: f'"a"b{line}',
    lambda line, sep: f'"a\nb"{sep}{line}',
    lambda line, sep: f"  {line} ",
    lambda line, sep: line.replace(sep, f"{sep} "),
    lambda line, sep: line.replace(sep, f" {sep}  "),
    lambda line, sep: line.rpartition(sep)[0],
    lambda line, sep: f"{line}x",
    lambda line, sep: f"{line}-",
    lambda line, sep: f"{line}/3",
    lambda line, sep: f"{line}\0",
]


def typed_table(random):
    sep, labels = random.choice(",,;;\t| "), random.sample(LABELS, 3)
    text = io.StringIO()
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=sep, quoting=quoting, lineterminator="\n")
    writer.writerow(["state", "action", "next_state", "probability", "reward"])
    mark = random.choice(".,")
    for state in labels:
        for target in random.sample(labels, 2):
            reward = random.choice(["1", "-2.5", "1.234", "+1e3", repr(random.random())])
            writer.writerow([state, "go", target, f"0{mark}5", reward.replace(".", mark)])
    lines = text.getvalue().splitlines()
    for _ in range(random.choice([0, 1, 1, 2])):
        at = random.randrange(1, len(lines))
        lines[at] = random.choice(SLIPS)(lines[at], sep)
    title = random.choice([[], ["A title", ""]])
    return random.choice(["\n", "\n", "\r\n", "\r"]).join(title + lines + random.choice([[], [""]]))


def result(path):
    with warnings.catch_warnings(record=True, action="always") as seen:
        try:
            model = load(path, discount=0.9)
        except FileError as error:
            model = str(error)
    return model, [str(warning.message) for warning in seen]


def test_models_errors_and_warnings_are_the_same(tmp_path, monkeypatch):
    random, path, regular = Random(0), tmp_path / "table.csv", []

    def split_columns(*arguments):
        regular.append(bulk.split_columns(*arguments))
        return regular[-1]

    monkeypatch.setattr(rows, "split_columns", split_columns)
    for _ in range(150):
        path.write_bytes(typed_table(random).encode())
        monkeypatch.setattr(rows, "_LEAST_BULK", 2**20)
        expected = result(path)
        monkeypatch.setattr(rows, "_LEAST_BULK", 0)
        assert result(path) == expected, path.read_bytes()
    assert sum(map(bool, regular)) > 50


@pytest.mark.parametrize(
    "text", ["(5,)", "('a', -1, 0.50)", "('a, (b)','')", r"('a\n', 1)", "('\"', 1)", "('a', 1e3)"]
)
def test_a_tuple_is_read_as_python_reads_it(text):
    assert repr(parse_label(text)) == repr(ast.literal_eval(text))


def test_a_column_of_numerals_is_read_to_the_last_digit():
    random = Random(0)
    cells = [repr(random.gauss() * 10.0 ** random.randint(-30, 30)) for _ in range(5000)]
    cells += ["5e-324", "9007199254740993", "0." + "0" * 30 + "123", "1" * 25, "007", "5.", ".5"]
    assert Numerals("\n".join(cells).encode()).numbers().tolist() == list(map(float, cells))


@pytest.mark.parametrize(
    "cell", ["1e", "1e+", "e", "-", ".", "1.2.3", "1-2", "+-1", "--1", "1e1.5"]
)
def test_what_only_looks_like_a_numeral_is_refused(cell):
    with pytest.raises(ValueError):
        Numerals(f"1\n{cell}".encode()).numbers()
