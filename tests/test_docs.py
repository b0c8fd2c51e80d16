"""Every example runs, every snippet runs, and every link leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import boto3
import pytest

import dynamo_retry

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NEEDS = {"async_writes.py": "aiobotocore", "async.md": "aiobotocore", "dask_fleet.py": "distributed"}


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(script, *arguments):
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_the_example_runs(example):
    pytest.importorskip(NEEDS.get(example.name, "boto3"))
    assert run(example).strip()


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda path: path.name)
def test_the_snippets_run(page, request, monkeypatch):
    pytest.importorskip(NEEDS.get(page.name, "boto3"))
    fake = request.getfixturevalue("server" if page.name == "async.md" else "db")
    for name, value in fake.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    made, namespace, register = [], {"__name__": "snippet"}, dynamo_retry.register
    monkeypatch.setattr(
        dynamo_retry, "register", lambda *args, **more: made.append(register(*args, **more)) or made[-1]
    )
    try:
        for snippet in snippets(page):
            exec(compile(snippet, page.name, "exec"), namespace)
    finally:
        for each in made:
            each.unregister()
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_benchmarks_run():
    assert "| client: UpdateItem |" in run(ROOT / "benchmarks/overhead.py", "--rounds=2", "--only=client: UpdateItem")
    assert "saturate" in run(ROOT / "benchmarks/compare.py", "--help")
