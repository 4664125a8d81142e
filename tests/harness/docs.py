"""The examples in the docs, so that tests can run them."""

import re

from tests.harness.cluster import ROOT


def python_examples(page, account):
    """With `account` in place of the name that the page uses."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("acme", account)
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def expected_output(example):
    """The comment after each `print` is the line that it prints."""
    return re.findall(r"print\(.*\)  # (.*)", example)
