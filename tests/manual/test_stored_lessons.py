"""The lessons are stored with their outputs, and with nothing of the machine that ran them."""

import sys
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook, new_output

from docs.build_notebooks import LESSONS, METADATA, WIDGET, faults_of, tidied


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_is_stored_with_clean_outputs(path):
    assert faults_of(nbformat.read(path, as_version=4)) == [], "run make notebooks"
    assert path.stat().st_size < 600_000


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lessons_first_cell_installs_bellmark_only_if_it_is_missing(path, monkeypatch):
    cells = nbformat.read(path, as_version=4).cells
    first, *rest = [cell.source for cell in cells if cell.cell_type == "code"]
    source, shell = TransformerManager().transform_cell(first), Mock()
    exec(source, {"get_ipython": lambda: shell})
    assert not shell.mock_calls

    monkeypatch.setitem(sys.modules, "bellmark", None)
    exec(source, {"get_ipython": lambda: shell})
    magic, arguments = shell.run_line_magic.call_args.args
    assert magic == "pip" and arguments.startswith('install --quiet "bellmark')
    assert ("[deep]" in arguments) == any("from deep" in cell or '"ppo"' in cell for cell in rest)


def test_bars_and_paths_are_taken_out_and_a_warning_is_a_fault():
    outputs = [
        new_output("stream", name="stdout", text=f"saved {Path('/tmp/x/lake')}"),
        new_output("stream", name="stderr", text="\rDQN:  10%|#  | 1/10\r      \r"),
        new_output("display_data", {WIDGET: {"model_id": "1"}, "text/plain": "DQN: 0%|  | 0/9"}),
        new_output("stream", name="stdout", text=" by <Rule at 0x7f12>"),
        new_output("stream", name="stderr", text="UserWarning: slow"),
    ]
    cell = new_code_cell("1", execution_count=1, outputs=outputs)
    notebook = new_notebook(cells=[cell], metadata=METADATA)
    assert len(faults_of(notebook)) == 5
    cell.outputs = tidied(outputs, Path("/tmp/x"))
    assert [output.text for output in cell.outputs] == ["saved lake by <Rule>", "UserWarning: slow"]
    assert faults_of(notebook) == [
        "it has no picture",
        "it has the warning or error 'UserWarning: slow'",
    ]


def test_a_bar_in_a_live_notebook_leaves_nothing_behind():
    job = "with progress.Progress('job', total=2, show={}) as bar:\n    bar.update({})"
    setup = "from mdp._utils import progress\nprogress._DELAY_SECONDS = 0"
    sources = [setup, job.format(None, 2), job.format(None, 1), job.format(True, 2)]
    notebook = new_notebook(cells=list(map(new_code_cell, sources)), metadata=METADATA)
    _, finished, stopped, asked_for = NotebookClient(notebook, timeout=600).execute().cells
    for cell in (finished, stopped):
        assert [output.data for output in cell.outputs] == [{"text/plain": ""}]
        assert tidied(cell.outputs, Path("/tmp/x")) == []
    assert WIDGET in asked_for.outputs[0].data
