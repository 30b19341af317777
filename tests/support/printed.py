"""Holds a page's code to the figures in its comments.

A comment after a `print` that starts with a digit, a sign, a bracket, a quote, `Name(`, True,
False or `...` says what it prints, in all rounds of any loop. Words must match, and numbers to the
digits shown. `...` stands for anything, and prose may follow a semicolon. Any other comment is
prose, and may hold no digit. A `text` block straight after a block of code is all that it prints.
"""

import ast
import io
import re
import sys
import tokenize
from decimal import Decimal

CLAIM = re.compile(r"""[-+\d\[({'"]|\.\.\.|True\b|False\b|[A-Z]\w*\(""")
BLOCK = re.compile(r"(?<!<!-- slow -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHOWN = re.compile(r"\n\n```text\n(.*?)```", re.DOTALL)
TOKEN = re.compile(r"\.\.\.|-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|-inf|\w+")


def run_and_check(page, names):
    """Run a page's blocks in `names`, and return a sentence for each figure that is wrong."""
    source, shown, printed = "", [], []
    for block in BLOCK.finditer(page):
        first, stop = (page.count("\n", 0, place) + 1 for place in block.span(1))
        source += "\n" * (first - 1 - source.count("\n")) + block[1]  # Lines keep their numbers.
        if after := SHOWN.match(page, block.end()):
            shown.append((range(first, stop), after[1]))

    def recording(*values, **options):
        print(*values, **options | {"file": (file := io.StringIO())})
        printed.append((sys._getframe(1).f_lineno, file.getvalue()))

    def printed_by(lines):
        return "".join(text for line, text in printed if line in lines).strip()

    names["print"] = recording
    exec(compile(source, "<manual>", "exec"), names)
    del names["print"]
    faults = [
        f"the block at line {lines.start} prints\n{printed_by(lines)}"
        for lines, text in shown
        if text.split() != printed_by(lines).split()
    ]
    for line, comment in comments_after_prints(source):
        output = printed_by([line])
        if not CLAIM.match(comment):
            if re.search(r"\d", comment):
                faults.append(f"line {line}: put the figure first, so that it is checked")
        elif not agree(TOKEN.findall(comment.partition(";")[0]), TOKEN.findall(output)):
            faults.append(f"line {line} says {comment!r}, and prints {output!r}")
    return faults


def comments_after_prints(source):
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {t.start[0]: t.string[1:].strip() for t in tokens if t.type == tokenize.COMMENT}
    for node in ast.walk(ast.parse(source)):
        is_print = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
        if is_print and node.end_lineno in comments:
            yield node.lineno, comments[node.end_lineno]


def agree(said, printed):
    if said[:1] == ["..."]:
        return any(agree(said[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    if not said or not printed:
        return not said and not printed
    return is_shown_as(printed[0], said[0]) and agree(said[1:], printed[1:])


def is_shown_as(printed, said):
    if not all(re.match(r"-?\d", token) for token in (printed, said)):
        return printed == said
    exact, shown = (Decimal(token.replace(",", "")) for token in (printed, said))
    return abs(exact - shown) <= Decimal("0.5").scaleb(shown.as_tuple().exponent)
