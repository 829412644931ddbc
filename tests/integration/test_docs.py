"""Run each page's examples in order, in one folder.

`console` blocks install, launch a SuperLink or take hours; other tests and CI cover those.
"""

import doctest
import re
import shlex
import sys
import tomllib
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import pytest
from conftest import ROOT
from typer.testing import CliRunner

import lapfed
from lapfed import runner
from lapfed.cli.app import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = "arfl", "discrepancy.maths", "geometric_median", "lap.strategy"
MINIMAL = {"strategies": ["standard"], "data": {"name": "digits", "trusted": 100}}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    def locally(experiment, out, engine, *arguments, **options):
        return execute(experiment, out, "local", *arguments, **options)

    execute = runner.execute
    monkeypatch.setattr(runner, "execute", locally)  # the engines have tests of their own
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    for language, file, text in BLOCK.findall(page.read_text()):
        assert language in ("python", "toml", "sh", "console", "text", "latex")
        if file:
            (tmp_path / file).write_text(text)
        if language == "python":
            exec(compile(text, page, "exec"), vars(module))
        elif language == "toml" and ("flwr-datasets" not in text or find_spec("flwr_datasets")):
            assert lapfed.run(MINIMAL | tomllib.loads(text), report=False).failures.empty
        elif language == "sh":
            for line in text.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                done = CliRunner().invoke(app, arguments)
                assert (program, done.exit_code) == ("lapfed", 0), done.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


@pytest.mark.parametrize(
    "name",
    [f"strategies.{name}" for name in WITH_EXAMPLES]
    + ["auditing.wording", "diagnosis.corrections"],
)
def test_docstring_examples(name):
    module = import_module(f"lapfed.{name}")
    outcome = doctest.testmod(module, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted > outcome.failed == 0
