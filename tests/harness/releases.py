"""Berth's earlier releases, taken from the repository's history."""

from tests.harness.cluster import ROOT, run

FIRST_RELEASE, PREVIOUS_RELEASE = "fb27386", "cb9243f"


def check_out(release, folder):
    run(["git", "-C", ROOT, "archive", "--output", folder / "source.tar", release]).must()
    run(["tar", "-xf", folder / "source.tar", "-C", folder]).must()
    return folder
