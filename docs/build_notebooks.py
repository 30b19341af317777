"""Run the lessons and store their outputs: `make notebooks`, or `make notebooks ONLY="1 7"`."""

import base64
import io
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[1]
LESSONS = sorted((ROOT / "examples").glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
WIDGET = "application/vnd.jupyter.widget-view+json"
WIDEST = 1000
PATH = re.compile(r"(?<![\w/.:<])/(?:home|Users|tmp|var|private|root|opt|usr)/|\b[A-Z]:\\\w")


def rebuild(path: Path) -> None:
    """A lesson that fails, warns or prints a path keeps the outputs that it had."""
    notebook = nbformat.read(path, as_version=4)
    # With a backend of its own, Matplotlib would not put its pictures in the notebook.
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    with TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        client.execute(cwd=folder, env=environment)
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = {key: value for key, value in cell.metadata.items() if key == "tags"}
        if cell.cell_type == "code":
            cell.outputs = tidied(cell.outputs, Path(folder))
    if faults := faults_of(notebook):
        sys.exit(f"{path.name} is not stored: {'; '.join(faults)}")
    nbformat.write(notebook, path)


def tidied(outputs: list, folder: Path) -> list:
    """The outputs without progress bars, and with no path or address."""
    kept: list = []
    for output in outputs:
        data = output.get("data", {})
        if data == {"text/plain": ""} or (data.pop(WIDGET, None) and "image/png" not in data):
            continue
        if output.get("name") == "stderr":  # A bar in text, which goes back to its line's start.
            output.text = re.sub(r"(\r|\x1b\[A)[^\n]*\n*", "", output.text)
            if not output.text.strip():
                continue
        if "image/png" in data:
            data["image/png"] = smaller(data["image/png"])
        for holder, key in ((output, "text"), (data, "text/plain"), (data, "text/html")):
            if key in holder:
                for place in (folder.resolve(), folder, ROOT):
                    holder[key] = holder[key].replace(f"{place}{os.sep}", "")
                holder[key] = re.sub(r" at 0x[0-9a-fA-F]+", "", holder[key])
        if kept and output.get("name", 0) == kept[-1].get("name"):  # Streams arrive in pieces.
            kept[-1].text += output.text
        else:
            kept.append(output)
    return kept


def smaller(encoded: str) -> str:
    """A palette makes a picture a third of the size."""
    picture = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    picture.thumbnail((WIDEST, picture.height), Image.Resampling.LANCZOS)
    picture = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    picture.save(buffer := io.BytesIO(), "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def faults_of(notebook: nbformat.NotebookNode) -> list[str]:
    """What a stored lesson must not have."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    outputs = [output for cell in cells for output in cell.outputs]
    faults = ["its metadata is a machine's"] * (notebook.metadata != METADATA)
    if [cell.execution_count for cell in cells] != list(range(1, len(cells) + 1)):
        faults.append("it was not run from top to bottom")
    if not any("image/png" in output.get("data", ()) for output in outputs):
        faults.append("it has no picture")
    for output in outputs:
        data = output.get("data", {})
        text = output.get("text", "") + data.get("text/plain", "")
        if output.output_type == "error" or output.get("name") == "stderr":
            faults.append(f"it has the warning or error {output.get('evalue', text)!r}")
        elif WIDGET in data or re.search(r"\r|\d%\|", text):
            faults.append("it has a progress bar or a widget")
        elif PATH.search(text) or any(x in text for x in (sys.prefix + os.sep, f"{ROOT}{os.sep}")):
            faults.append(f"it prints a path, in {text[:200]!r}")
    return faults


def named(name: str) -> Path:
    """The lesson with this number, name or path."""
    for path in LESSONS:
        if Path(name).stem in (path.stem, *path.stem.split("_", 1)):
            return path
    sys.exit(f"There is no lesson {name}. They are: {', '.join(path.stem for path in LESSONS)}")


if __name__ == "__main__":
    for lesson in list(map(named, sys.argv[1:])) or LESSONS:
        print(lesson.name, flush=True)
        rebuild(lesson)
