import json
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clstance
from clstance.errors import InputError
from clstance.folder import read_model
from clstance.labels import STANCES
from clstance_training.distillation import distil
from clstance_training.evaluation import evaluate
from clstance_training.recipe import Recipe
from clstance_training.run import fingerprint, train
from clstance_training.splits import Sets
from clstance_training.starting import frozen_layers, starting_model
from clstance_training.stepper import Stepper
from clstance_training.workspace import Workspace
from tests.training.small import KINDS, QUICK, same_weights


def relabelled(examples, names):
    return [replace(each, labels=(names[each.labels[0]],)) for each in examples]


def interrupt_at(monkeypatch, count):
    """Ctrl-C, after that many steps. Returns the steps that are taken from now on."""
    step, taken = Stepper.step, []

    def interrupted(*arguments):
        taken.append(arguments[2])
        if len(taken) == count + 1:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Stepper, "step", interrupted)
    return taken


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_learns_and_its_folder_gives_the_reported_score(recipe, sets_of, tmp_path, kind):
    examples = sets_of(kind)[0][:12]
    rates = {"learning_rate": 2e-2, "encoder_learning_rate": 3e-3, "contrastive_weight": 0.02}
    settings = recipe(kind, steps=40, eval_steps=40, batch_size=12, **rates)
    run = train(settings, examples, dev=examples, output=tmp_path)
    predictor = clstance.load(tmp_path, "cpu")
    results = predictor.predict([example.item for example in examples])
    assert evaluate(examples, results, predictor.labels)["classes"] == run.summary["dev"]["classes"]
    assert run.summary["dev"]["macro_f1"] > 0.7
    assert json.loads((tmp_path / "run.json").read_text())["dev"] == run.summary["dev"]


@pytest.mark.parametrize(
    ("kind", "changes", "count", "resumed"),
    [
        ("reader", {}, 3, [2, 3, 4, 5]),
        ("reader", {"frozen_layers": 1, "share_classifier": False}, 3, [2, 3, 4, 5]),
        ("framing", {"chunk_tokens": 100}, 5, [4, 5]),
        (
            "memnet",
            {"regime": "adversarial", "pretrain_steps": 3, "share_networks": False},
            2,
            [2, *range(6)],
        ),
        ("memnet", {"pretrain_steps": 3, "share_networks": False}, 6, [2, 3, 4, 5]),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_model(
    recipe, sets_of, tmp_path, monkeypatch, kind, changes, count, resumed
):
    settings = recipe(kind, steps=6, eval_steps=2, log_steps=2, checkpoint_seconds=0, **changes)
    whole = train(settings, *sets_of(kind))
    taken = interrupt_at(monkeypatch, count)
    with pytest.raises(KeyboardInterrupt):
        train(settings, *sets_of(kind), output=tmp_path)
    with pytest.raises(InputError, match="unfinished run with other settings or data"):
        train(settings.changed({"seed": 1}), *sets_of(kind), output=tmp_path)
    run = train(settings, *sets_of(kind), output=tmp_path)
    assert taken[count + 1 :] == resumed
    assert same_weights(read_model(tmp_path), whole.model)
    for part in "train", "dev":
        assert (
            run.summary["history"]["training"][part] == whole.summary["history"]["training"][part]
        )
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_frozen_layers_stay_as_they_were_and_are_saved(recipe, english, tmp_path, lora_rank):
    first, second = tmp_path / "first", tmp_path / "second"
    train(recipe("reader", model={"lora_rank": lora_rank}, dev_share=0), english, output=first)
    train(Recipe(init=str(first), frozen_layers=1, dev_share=0, **QUICK), english, output=second)
    before, after = (read_model(folder).encoder.state_dict() for folder in (first, second))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert {name[: len("layers.1.")] for name in changed} == {"layers.1."}


@pytest.mark.parametrize(
    ("changes", "examples", "frozen"),
    [({}, 999, 1), ({}, 1000, 0), ({"frozen_layers": 0}, 10, 0), ({"init": None}, 10, 0)],
)
def test_a_reader_adapted_to_few_labels_keeps_its_lower_layers(
    reader_folder, changes, examples, frozen
):
    settings = Recipe(init=str(reader_folder)).changed(changes)
    assert frozen_layers(settings, read_model(reader_folder), examples) == frozen


def test_frozen_layers_do_not_change_what_is_computed(recipe, articles):
    model = starting_model(recipe("framing"), "framing", articles).eval()
    features = model.featurize([example.item for example in articles[:6]])
    expected = model.represent(features)
    model.hold_layers(1)
    for rows in slice(2, 4), slice(0, 6):
        torch.testing.assert_close(model.represent(features[rows]), expected[rows])


@pytest.mark.parametrize(
    ("kind", "message"), [("reader", "none of the encoder's 2 layers"), ("memnet", "transformers")]
)
def test_frozen_layers_must_leave_some_to_train(recipe, english, kind, message):
    with pytest.raises(InputError, match=message):
        train(recipe(kind, frozen_layers=2), english)


@pytest.mark.parametrize("shared", [True, False])
def test_only_a_shared_classifier_learns_from_the_source_s_labels(recipe, english, spanish, shared):
    shifted = relabelled(english, dict(zip(STANCES, [*STANCES[1:], STANCES[0]], strict=True)))
    changes = {"regime": "joint", "steps": 1, "dev_share": 0, "clip_norm": 1e9}
    steady = {"dropout": 0, "word_dropout": 0, "claim_dropout": 0}
    settings = recipe("memnet", share_classifier=shared, model=steady, **changes)
    one, other = (train(settings, source, spanish).model for source in (english, shifted))
    assert torch.allclose(one.classifier.weight, other.classifier.weight, atol=1e-5) != shared
    assert not torch.equal(one.cnn_matrix, other.cnn_matrix)


def test_other_weights_under_init_s_name_are_another_run(recipe, articles, tmp_path):
    found = set()
    for seed in range(2):
        train(recipe("framing", seed=seed, steps=1), articles, output=tmp_path, overwrite=True)
        found.add(fingerprint(Recipe(init=str(tmp_path)), Sets(articles)))
    assert len(found) == 2


def test_another_seed_gives_another_model(recipe, articles):
    one, other = (train(recipe("framing", seed=seed, dev_share=0), articles) for seed in (0, 1))
    assert not same_weights(one.model, other.model)


def test_an_output_is_replaced_only_when_asked_and_only_by_a_finished_run(
    recipe, articles, tmp_path, monkeypatch
):
    first = train(recipe("framing"), articles, output=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    again = Recipe(init=str(tmp_path), dev_share=0, **QUICK)
    with pytest.raises(InputError, match="already holds a run"):
        train(again, articles, output=tmp_path)
    interrupt_at(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train(again, articles, output=tmp_path, overwrite=True)
    assert same_weights(read_model(tmp_path), first.model)
    train(again, articles, output=tmp_path, overwrite=True)
    assert not same_weights(read_model(tmp_path), first.model)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_or_in_use_is_refused(recipe, articles, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="files that are not a run's"):
        train(recipe("framing"), articles, output=tmp_path, overwrite=True)
    other = Workspace(tmp_path / "busy")
    other.open("", overwrite=False)
    with pytest.raises(InputError, match="another run is writing"):
        train(recipe("framing"), articles, output=tmp_path / "busy")
    other.close()


def test_a_loss_that_is_not_finite_stops_the_run(recipe, articles, tmp_path):
    with pytest.raises(InputError, match=r"at step \d+ the .* is not finite.*lower learning_rate"):
        train(recipe("framing", encoder_learning_rate=1e30), articles, output=tmp_path)
    assert not (tmp_path / "config.json").exists()
    train(recipe("framing"), articles, output=tmp_path)


def test_training_that_only_harms_stops_early_and_leaves_init_as_it_was(recipe, english, tmp_path):
    examples, rate = english[:12], {"learning_rate": 2e-2, "contrastive_weight": 0}
    first = recipe("memnet", steps=20, model={"labels": STANCES}, **rate)
    start = train(first, examples, dev=examples, output=tmp_path)
    swapped = relabelled(examples, dict(zip(STANCES, reversed(STANCES), strict=True)))
    settings = Recipe(init=str(tmp_path), eval_steps=5, patience=2, select_by="loss", **QUICK)
    run = train(settings.changed({"steps": 99, **rate}), target=swapped, dev=examples)
    assert run.summary["history"]["training"]["step"] == 10
    assert same_weights(run.model, start.model)


def test_a_time_limit_shortens_the_schedule(recipe, articles):
    run = train(recipe("framing", steps=999, log_steps=1, max_seconds=1e-6), articles)
    assert run.summary["history"]["training"]["step"] == 2


def test_init_keeps_the_labels_that_match_and_adds_the_rest(spanish, reader_folder):
    names = {"agree": "AGREE", "disagree": "disagree", "discuss": "neutral", "unrelated": "Neutral"}
    settings = Recipe(init=str(reader_folder), model={"max_tokens": 48}, learning_rate=0, **QUICK)
    model = train(settings, target=relabelled(spanish, names)).model
    assert model.config.labels == ("agree", "disagree", "Neutral")
    assert model.config.max_tokens == 48
    assert torch.equal(model.classifier.weight[:2], read_model(reader_folder).classifier.weight[:2])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kind": "reader"}, "model.kind is reader, but init"),
        ({"lstm_width": 5}, "do not fit another lstm_width"),
        ({"labels": ["agree", "disagree"]}, "the data has the label 'discuss'"),
    ],
)
def test_settings_that_do_not_fit_init_are_refused(spanish, memnet_folder, model, message):
    with pytest.raises(InputError, match=message):
        train(Recipe(init=str(memnet_folder), model=model, **QUICK), target=spanish)


@pytest.mark.parametrize("role", ["dev", "test"])
def test_a_held_out_label_that_training_lacks_must_be_built_in(recipe, english, spanish, role):
    related = [example for example in english if example.labels != ("unrelated",)]
    run = train(recipe("memnet"), related, **{role: spanish})
    assert run.summary[role]["classes"]["unrelated"]["support"] == 12
    renamed = relabelled(spanish, {label: label for label in STANCES} | {"agree": "supports"})
    with pytest.raises(InputError, match="the data has the label 'supports'"):
        train(recipe("memnet", steps=10**6), english, **{role: renamed})


def test_a_teacher_mixes_with_gold_and_labels_the_rest(recipe, english, spanish, memnet_folder):
    teacher = clstance.load(memnet_folder, "cpu")
    unlabelled = [replace(example, labels=()) for example in spanish]
    mixed, alone = distil([spanish[0], unlabelled[0]], teacher, 0.25)
    [gold], [result] = spanish[0].labels, teacher.predict([spanish[0].item])
    assert alone.soft == pytest.approx(result.probabilities, abs=1e-5)
    assert mixed.soft[gold] == pytest.approx(0.75 + 0.25 * result.probabilities[gold], abs=1e-5)
    with pytest.raises(InputError, match="no label, and there is no teacher"):
        train(recipe("reader"), english, unlabelled, english)
    run = train(recipe("reader", teacher=str(memnet_folder)), english, unlabelled, english)
    assert run.summary["history"]["training"]["train"][-1]["contrastive"] == 0


def test_memnet_trains_on_a_vec_file_for_each_language(recipe, english, spanish, tmp_path):
    files = []
    for examples in english, spanish:
        words = sorted({word for each in examples for word in " ".join(each.item).lower().split()})
        lines = [f"{word} {len(word)} {ord(word[0]) % 7} {ord(word[-1]) % 5}\n" for word in words]
        files.append(tmp_path / f"{examples[0].language}.vec")
        files[-1].write_text(f"{len(words)} 3\n" + "".join(lines), "utf-8")
    settings = recipe("memnet", model={"vector_files": [*map(str, files)]})
    train(settings, english, spanish, output=tmp_path / "model")
    for file in files:
        file.unlink()
    [result] = clstance.load(tmp_path / "model", "cpu").predict([spanish[0].item])
    assert sum(result.probabilities.values()) == pytest.approx(1)


def test_a_run_leaves_logs_a_card_and_a_report_in_which_text_stays_text(
    recipe, english, spanish, tmp_path
):
    names = {
        "agree": "<b>$x^$",
        "disagree": "no|pe",
        "discuss": "discuss",
        "unrelated": "unrelated",
    }
    source = relabelled(english, names)
    target = [
        replace(each, item=each.item._replace(claim=f"<script>{each.item.claim}"))
        for each in relabelled(spanish, names)
    ]
    train(recipe("memnet", report=True, eval_steps=2), source, target, output=tmp_path)
    page, card = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "README.md"))
    assert "&lt;script&gt;" in page
    assert not any(markup in page + card for markup in ("<script", "<b>", "http://", "https://"))
    assert page.count("data:image/svg+xml") == 2
    assert r"| no\|pe " in card
    assert str(tmp_path.parent) not in card
    logs = EventAccumulator(str(tmp_path / "tensorboard" / "training")).Reload()
    assert [event.step for event in logs.Scalars("dev/macro_f1")] == [2, 4]
    assert {"train/contrastive", "dev/sea", "dev/ssa"} <= {*logs.Tags()["scalars"]}
