"""pandas parses a large CSV file, and must give the result of parsing it a row at a time."""

import ast
import csv
import io
import warnings
from random import Random

import pytest

from mdp import FileError, load
from mdp.io.tables import text as text_tables
from mdp.io.tables.cells import parse_label
from mdp.io.tables.table import FloatColumn

LABELS = ["a", "(0, 1)", "('x', 2)", "007", "7", "é ü", 'say "hi"', "one;two", "long" * 20, "NA"]
TYPOS = [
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
        lines[at] = random.choice(TYPOS)(lines[at], sep)
    title = random.choice([[], ["A title", ""]])
    return random.choice(["\n", "\n", "\r\n", "\r"]).join(title + lines + random.choice([[], [""]]))


def result(path):
    with warnings.catch_warnings(record=True, action="always") as seen:
        try:
            model = load(path, discount=0.9)
        except FileError as error:
            model = str(error)
    return model, [str(warning.message) for warning in seen]


@pytest.mark.parametrize("sample_rows", [4, 1000])  # With 4, pandas parses the numbers too.
def test_models_errors_and_warnings_are_the_same(tmp_path, monkeypatch, sample_rows):
    random, path, regular = Random(0), tmp_path / "table.csv", []
    parse = text_tables._parse_with_pandas

    def recording(*arguments):
        regular.append(parse(*arguments))
        return regular[-1]

    monkeypatch.setattr(text_tables, "_parse_with_pandas", recording)
    monkeypatch.setattr(text_tables, "_SAMPLE_ROWS", sample_rows)
    for _ in range(150):
        path.write_bytes(typed_table(random).encode())
        monkeypatch.setattr(text_tables, "_MIN_PANDAS_BYTES", 2**20)
        expected = result(path)
        monkeypatch.setattr(text_tables, "_MIN_PANDAS_BYTES", 0)
        assert result(path) == expected, path.read_bytes()
    assert sum(map(bool, regular)) > 50


@pytest.mark.parametrize(
    "text", ["(5,)", "('a', -1, 0.50)", "('a, (b)','')", r"('a\n', 1)", "('\"', 1)", "('a', 1e3)"]
)
def test_a_tuple_is_read_as_python_reads_it(text):
    assert repr(parse_label(text)) == repr(ast.literal_eval(text))


def reward_table(cells, monkeypatch, separator=","):
    monkeypatch.setattr(text_tables, "_MIN_PANDAS_BYTES", 0)
    text = "\n".join([f"state{separator}reward", *(f"NA{separator}{cell}" for cell in cells)])
    return text_tables.text_table(text, text_tables.find_header(text), "table.csv")


def random_numbers():
    random = Random(0)
    return [repr(random.gauss() * 10.0 ** random.randint(-30, 30)) for _ in range(2000)]


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", "\t."])
def test_a_column_of_numbers_is_read_to_the_last_digit(monkeypatch, separator, mark):
    cells = random_numbers()
    cells += ["5e-324", "9007199254740993", "0." + "0" * 30 + "123", "1" * 25, "007", "5.", ".5"]
    table = reward_table([x.replace(".", mark) for x in [*cells, ""]], monkeypatch, separator)
    assert isinstance(table.columns["reward"], FloatColumn)
    assert table.numbers("reward").tolist() == [*map(float, cells), 0]
    assert table.filled("reward").tolist() == [True] * len(cells) + [False]
    assert table.labels("state")[0] == ["NA"]


@pytest.mark.parametrize(
    "cell",
    ["1e", "1e+", "e", "-", ".", "1.2.3", "1-2", "+-1", "--1", "1e1.5", "NA", "nan", "inf", "True"],
)
def test_what_only_looks_like_a_number_is_refused(cell, monkeypatch):
    with pytest.raises(FileError, match=r"line 2002: .* is not a (finite )?number"):
        reward_table([*random_numbers(), cell], monkeypatch).numbers("reward")
