import json

import pytest

from clstance.errors import InputError
from clstance.records import ReadOptions
from clstance_training.experiment import run_experiment
from clstance_training.recipe import read_recipe
from clstance_training.stepper import Stepper
from tests.tiny import SETTINGS
from tests.training.small import EXAMPLES, QUICK, ROOT

PAIRS = {"source": str(EXAMPLES / "stance-en.jsonl"), "target": str(EXAMPLES / "stance-es.csv")}
ARTICLES = {"train": str(EXAMPLES / "framing.jsonl"), "dev": [], "test": []}


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/papers/*.toml")), ids=lambda p: p.stem)
def test_every_regime_and_ablation_runs_on_the_examples(path, reader_folder, tmp_path):
    recipe = read_recipe(path)
    kind = recipe.model["kind"]
    task, data = ("framing", ARTICLES) if kind == "framing" else ("stance", PAIRS)
    for own in recipe.variants.values():
        if "pretrain_steps" in own:
            own["pretrain_steps"] = 1
        if "frozen_layers" in own:
            own["frozen_layers"] = 1
        if "init" in own:
            own["init"] = str(reader_folder)
    model = {"encoder": str(reader_folder / "encoder"), **SETTINGS[kind][1]}
    small = {**QUICK, "steps": 2, "folds": 0, "seeds": 1, "model": model, "data": data}
    rows = run_experiment(recipe.overridden(small), task, tmp_path, ReadOptions())
    assert [*rows] == [*recipe.variants]
    assert all(0 <= row["dev"]["macro_f1"]["mean"] <= 1 for row in rows.values())
    # Variants differ in how they learn, except where the tiny encoder stands in for another.
    same = {name for name, own in recipe.variants.items() if "model" in own or "baseline" in own}
    curves = [json.dumps(row["dev_curves"]) for name, row in rows.items() if name not in same]
    assert len(set(curves)) == len(curves)


def test_folds_and_seeds_give_a_spread_and_are_not_run_twice(recipe, tmp_path, monkeypatch):
    variants = {"agree": {"baseline": "agree"}, "network": {"report": False}}
    settings = recipe("memnet", folds=2, seeds=2, data=PAIRS, variants=variants, report=True)
    run_experiment(settings, "stance", tmp_path, ReadOptions(), only=["network"])
    monkeypatch.setattr(Stepper, "step", None)
    rows = run_experiment(settings, "stance", tmp_path, ReadOptions())
    assert rows["agree"]["test"]["accuracy"]["mean"] == pytest.approx(0.25)
    assert len(rows["network"]["test"]["macro_f1"]["values"]) == 4
    summary = json.loads((tmp_path / "network/fold-2-seed-1/run.json").read_text())
    assert summary["test"]["overlap"]["claims"] == 0
    assert "4 on test" in (tmp_path / "results.md").read_text("utf-8")
    assert "±" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="already holds a run"):
        run_experiment(settings.changed({"steps": 5}), "stance", tmp_path, ReadOptions())
    with pytest.raises(InputError, match="not an experiment's"):
        run_experiment(settings, "stance", tmp_path / "network", ReadOptions())


def test_parallel_jobs_give_the_same_rows(recipe, tmp_path):
    settings = recipe("framing", seeds=2, data=ARTICLES)
    alone, together = (
        run_experiment(settings, "framing", tmp_path / str(count), ReadOptions(), processes=count)
        for count in (1, 2)
    )
    assert together["runs"]["dev"] == alone["runs"]["dev"]
