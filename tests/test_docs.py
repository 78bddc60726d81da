"""The manual's links lead somewhere, and its examples run."""

import re

import pytest
from support import ROOT, scalars

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_examples_for_users_of_stable_baselines3():
    text, names = (ROOT / "docs/stable-baselines3.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert names["action"] in (0, 1)
    assert scalars(names["earlier"].run_dir, "mine/length")[-1] == pytest.approx(0.6)
    assert names["policy"].settings.num_envs == 1
