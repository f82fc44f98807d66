import re
import shlex
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from typer.testing import CliRunner

from gpu_seg.cli import app

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


def extract_code(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL))


def test_tutorial_runs_and_gives_its_stated_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {}
    exec(extract_code("python"), namespace)
    effects = namespace["effects"].set_index("measure")
    assert effects.loc["probe intensity", "ratio"] == pytest.approx(0.7, abs=0.08)
    assert effects.loc["probe intensity", "different"]
    assert not effects.loc["probes per nucleus", "different"]
    assert "1 excluded" in " ".join(effects.attrs["notes"])
    assert "treated" in Path("comparison/probe_intensity_fitc.svg").read_text()
    assert len(pd.read_csv("cells.csv")) == len(namespace["results"].nuclei) - 1
    for line in extract_code("sh").splitlines():
        assert CliRunner().invoke(app, shlex.split(line)[1:]).exit_code == 0, line
