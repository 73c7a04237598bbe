"""Runs the examples in the docs and the notebooks, and checks that docs/api.md is complete."""

import re
from pkgutil import resolve_name

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT, mark_slow_cases

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted(file.stem for file in (ROOT / "notebooks").glob("*.ipynb"))
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PUBLIC_MODULES = [
    "wavejax",
    *(
        f"wavejax.{name}"
        for name in ("losses", "nn", "nnx", "pooling", "pywt", "study", "training")
    ),
]


def read_notebook(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": __name__}
    for example in EXAMPLE.findall(text):
        exec(compile(example, str(page), "exec"), namespace)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", EXAMPLE.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.fixture(scope="module")
def listed_objects():
    """The functions and classes that docs/api.md lists."""
    blocks = (ROOT / "docs" / "api.md").read_text("utf-8").split(".. currentmodule:: ")[1:]
    return {
        resolve_name(f"{block.split()[0]}.{name}")
        for block in blocks
        for name in re.findall(r"^   (\w\S*)$", block, re.MULTILINE)
    }


def find_unlisted_names(names, listed_objects):
    """Returns the names of wavejax's top-level functions and classes that are not listed."""
    return [
        name
        for name in names
        if callable(item := resolve_name(name))
        and item.__module__.startswith("wavejax")
        and "." not in item.__qualname__
        and item not in listed_objects
    ]


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_api_page_lists_every_public_function_and_class(module, listed_objects):
    names = [f"{module}.{name}" for name in resolve_name(module).__all__]
    assert find_unlisted_names(names, listed_objects) == []


def test_the_api_page_lists_every_name_in_the_docs_and_notebooks(listed_objects):
    cells = [cell for name in NOTEBOOKS for cell in read_notebook(name).cells]
    text = "\n".join([page.read_text("utf-8") for page in PAGES] + [cell.source for cell in cells])
    names = set(re.findall(r"(?<![\w/.-])wavejax(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from (wavejax\S*) import (.+)", text, re.MULTILINE):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    assert "wavejax.data.load_dataset" in names
    assert find_unlisted_names(sorted(names), listed_objects) == []


@pytest.mark.parametrize("name", mark_slow_cases(NOTEBOOKS, "1_lifting"))
def test_notebooks_run_and_plot(name, monkeypatch):
    monkeypatch.setenv("WAVEJAX_QUICK", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbclient.execute(read_notebook(name), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
