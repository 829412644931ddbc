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
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import ROOT
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from typer.testing import CliRunner

import lapfed
from lapfed import runner
from lapfed.cli.app import app
from lapfed.flower.fake_grid import seeded_globals

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("lapfed.")
    for folder in ("lapfed", "strategies", "clients", "simulations")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>>" in path.read_text()
]
MINIMAL = {"strategies": ["standard"], "data": {"name": "digits", "trusted": 100}}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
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


def test_the_flower_pages_app_trains():
    page = {}
    blocks = BLOCK.findall((ROOT / "docs/flower-apps.md").read_text())
    first, *others = (text for language, _, text in blocks if language == "python")
    exec(first, page)
    client, losses = page["client"], []  # a later block gives the name to another ClientApp
    exec("".join(others), page)

    @client.train()
    def train(message, context):
        x, y = page["load_rows"](context)
        model = torch.nn.Linear(64, 10)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        losses.append(torch.nn.functional.cross_entropy(model(x), y).item())
        page["train_step"](message, model, x, y)
        torch.optim.SGD(model.parameters(), lr=1.0).step()
        metrics = MetricRecord({"num-examples": len(y)})
        content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
        return Message(content, reply_to=message)

    def deliver(message):
        node = message.metadata.dst_node_id
        return client(message, Context(1, node, {"partition-id": node - 2}, RecordDict(), {}))

    grid = SimpleNamespace(
        get_node_ids=lambda: range(2, 8),
        send_and_receive=lambda messages, timeout=None: list(map(deliver, messages)),
    )
    torch.manual_seed(0)
    with seeded_globals(np.random.default_rng(0)):
        page["main"](grid, None)
    assert len(losses) == 6 * 10
    assert max(losses[-6:]) < 0.7 * min(losses[:6])


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    """`--doctest-modules` would import strategies/ a second time, outside lapfed."""
    module = import_module(f"lapfed.{name}".removesuffix(".__init__"))
    outcome = doctest.testmod(module, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted > outcome.failed == 0
