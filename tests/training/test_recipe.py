import pytest

from clstance.errors import InputError
from clstance_training.recipe import Recipe, parse_setting, read_recipe
from clstance_training.starting import model_config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "contrastive_wieght = 0.5",
            "no setting contrastive_wieght; did you mean contrastive_weight",
        ),
        ("[data]\nsorce = 'a.csv'", "no setting data.sorce; did you mean source"),
        ("[variants]\na = { epoch = 2 }", "no setting epoch; did you mean epochs"),
        ("[variants]\n'../a' = {}", "variants.../a"),
        ("batch_size = 0", "batch_size = 0 is not valid"),
        ("learning_rate = nan", "learning_rate = nan is not valid"),
        ("regime = 'contrast'", "regime = 'contrast' is not valid.*'contrastive'"),
        ("folds = 1", "use 2 or more"),
        ("epochs = ", "recipe.toml: .*line 1|recipe.toml: .*end of document"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recipe(tmp_path / "recipe.toml")


def test_a_misspelt_model_setting_is_an_error():
    with pytest.raises(InputError, match=r"no setting model\.lora_rnak; did you mean lora_rank"):
        model_config({"lora_rnak": 4}, "stance")
    with pytest.raises(InputError, match="a memnet model is for stance"):
        model_config({"kind": "memnet"}, "framing")


def test_a_recipe_saved_on_windows_is_read(tmp_path):
    (tmp_path / "recipe.toml").write_bytes(b"\xef\xbb\xbfepochs = 2\r\n[data]\r\ndev = 'a.csv'\r\n")
    recipe = read_recipe(tmp_path / "recipe.toml")
    assert (recipe.epochs, recipe.data.dev) == (2, ["a.csv"])


def test_the_command_line_wins_over_a_variant_and_a_variant_over_the_recipe():
    own = {"epochs": 2, "seed": 2, "model": {"max_tokens": 32}}
    recipe = Recipe(epochs=1, seed=1, model={"lora_rank": 4}, variants={"a": own})
    variant = recipe.overridden(parse_setting("epochs=3")).variant("a")
    assert (variant.epochs, variant.seed) == (3, 2)
    assert variant.model == {"lora_rank": 4, "max_tokens": 32}


def test_a_kind_s_defaults_never_replace_a_given_value():
    assert Recipe().with_defaults_for("framing", 0).class_balance == 0
    assert Recipe(class_balance=0.5).with_defaults_for("framing", 0).class_balance == 0.5
    assert Recipe().with_defaults_for("reader", 8).encoder_learning_rate == 3e-4


def test_a_setting_s_value_is_toml_or_else_a_string():
    assert parse_setting("model.one_input=true") == {"model": {"one_input": True}}
    assert parse_setting("init=runs/a=b") == {"init": "runs/a=b"}
