import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import ROOT

import trpo
from trpo.run.plan import new_plan
from trpo.run.user_code import UserCode
from trpo.settings import layers
from trpo.settings.files import with_file
from trpo.settings.trees import dotted, nested


def resolved(**given):
    with ExitStack() as stack:
        return new_plan(with_file(nested(given)), UserCode(), stack).settings


@pytest.mark.parametrize(
    "path",
    sorted(layers.CONFIGS.rglob("*.yaml")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_every_packaged_layer_is_valid(path):
    name = path.relative_to(layers.CONFIGS).with_suffix("").as_posix()
    if name != "command/train":
        assert layers.settings_from(layers.packaged(name)).estimator == "gae"


def test_the_manual_lists_every_setting():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/settings.md").read_text()))
    assert set(dict(dotted(layers.packaged("defaults")))) <= documented


def test_layers_apply_in_order():
    preset, defaults = layers.packaged("env/Pendulum-v1"), layers.packaged("defaults")
    assert resolved(env="Pendulum-v1").gamma == preset["gamma"] != defaults["gamma"]
    assert resolved(env="Pendulum-v1", preset="none").gamma == defaults["gamma"]
    assert resolved(env="Pendulum-v1", gamma=defaults["gamma"]).gamma == defaults["gamma"]
    Path("mine.yaml").write_text("env: Pendulum-v1\ngamma: 0.5\nseed: 4")
    settings = resolved(config="mine.yaml", seed=7)
    assert (settings.gamma, settings.seed, settings.total_steps) == (0.5, 7, preset["total_steps"])


def test_the_action_value_estimator_keeps_what_a_preset_knows():
    env = "MountainCarContinuous-v0"
    plain, mixed = (resolved(env=env, estimator=name) for name in ("gae", "action_value"))
    assert (mixed.gamma, mixed.policy.log_std) == (plain.gamma, plain.policy.log_std)
    assert mixed.policy.final_log_std is not None and plain.policy.final_log_std is None


def test_a_preset_for_one_estimator_leaves_the_other_to_the_recipe(monkeypatch):
    added = {"gae/CartPole-v1": {"recipe": "none"}}
    monkeypatch.setattr("trpo.run.plan.packaged", lambda n: added.get(n) or layers.packaged(n))
    plain, mixed = (resolved(env="CartPole-v1", estimator=name) for name in ("gae", "action_value"))
    assert (plain.recipe, mixed.recipe) == ("none", "auto")


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (0, 0.02, 0)), ({"log_barrier": 0.1}, (0, 0.1, None)), ({"entropy_bonus": 0}, (0, 0, 0))],
)
def test_the_recipe_adds_nothing_to_the_users_own_bonus(given, expected):
    own = resolved(env="CartPole-v1", **given)
    assert (own.entropy_bonus, own.log_barrier, own.final_log_barrier) == expected


def test_a_presets_schedule_never_exceeds_the_users_limit():
    limits = resolved(env="Pendulum-v1", trust_region={"max_kl": 1e-4}).trust_region
    assert limits.final_max_kl == 1e-4


def test_a_presets_limit_may_rise_until_the_user_sets_one():
    rising = [{"trust_region": {"max_kl": 0.01, "final_max_kl": 0.05}}]
    assert layers.new_settings(rising, {}).trust_region.final_max_kl == 0.05
    capped = layers.new_settings(rising, {"trust_region": {"max_kl": 0.02}})
    assert capped.trust_region.final_max_kl == 0.02


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    text = "# réglages\r\ntotal_steps: 1e6\r\nbatch_size: 1_024\r\ncritic.learning_rate: 3e-4\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    settings = resolved(config="mine.yaml")
    assert (settings.total_steps, settings.batch_size, settings.critic.learning_rate) == (
        10**6,
        1024,
        3e-4,
    )


@pytest.mark.parametrize("text", ["", "- 1"])
def test_a_file_with_no_settings_is_refused(text):
    Path("mine.yaml").write_text(text)
    with pytest.raises(trpo.UsageError, match="must hold lines"):
        resolved(config="mine.yaml")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": "cartpole-v1"}, "did you mean CartPole-v1"),
        ({"env": "Taxi-v1"}, "did you mean Taxi-v4"),
        ({"env": "nowhere:Maze-v0"}, "can't import nowhere"),
        ({"env_kwargs": {"size": 3}}, "unexpected keyword argument 'size'"),
        ({"wrappers": ["Nothing"]}, "wrappers: can't import"),
        ({"network": "os:getcwd"}, r"network must be .* \[rows, 4\]"),
        ({"gama": 0.9}, "no setting gama; did you mean gamma"),
        ({"max_kl": 0.1}, "did you mean trust_region.max_kl"),
        ({"gamma": 2}, "gamma can't be 2; it must be less than or equal to 1"),
        ({"gamma": float("nan")}, "gamma can't be nan; it must be a finite number"),
        ({"total_steps": 1.5}, "total_steps can't be 1.5"),
        ({"workers": "many"}, "workers can't be 'many'; it must be a valid integer or 'auto'"),
        ({"policy": {"memory": "rnn"}}, "'none', 'gru' or 'lstm'"),
        ({"policy": {"hidden_sizes": 64}}, "a list in brackets"),
        ({"critic": 3}, "critic.NAME=VALUE"),
        ({"device": "gpu"}, "auto, cpu, cuda or cuda:N"),
        ({"device": "cuda:99"}, "needs a GPU|there is no cuda:99"),
        ({"num_envs": 8, "batch_size": 4}, "batch_size must be at least num_envs"),
        ({"num_envs": 2, "workers": 3}, "workers=3 needs num_envs"),
        ({"batch_size": 1e12}, "GiB of memory.*lower batch_size"),
        ({"env": "Acrobot-v1", "backend": "native"}, "no vector environment"),
        ({"estimator": "action_value", "policy": {"memory": "gru"}}, "can't use policy.memory"),
        ({"stop_at_return": 9, "evaluation": {"episodes": 0}}, "needs evaluations"),
        ({"gama": 1, "sed": 2}, "(?s)no setting gama.*no setting sed"),
        ({"gamma": False}, "gamma can't be False; it must be a number"),
        ({"num_envs": 1e7}, "less than or equal to 1048576"),
        ({"num_envs": 1e5}, "at most 65,536"),
        ({"policy": {"hidden_sizes": [10**6, 10**6]}}, "GiB of memory.*lower hidden_sizes"),
        ({"estimator": "action_value", "action_value": {"replay_size": 8}}, "replay_size"),
        ({"estimator": "action_value", "action_value": {"bins": 51}}, "for real actions"),
        ({"resume": "auto"}, "needs run_dir"),
        ({"resume": "nowhere"}, "no run to resume"),
        ({"init_from": "nowhere"}, "no run at nowhere"),
        ({"config": "nowhere.yaml"}, "can't read config=nowhere.yaml"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(given, message):
    with pytest.raises(trpo.UsageError, match=message):
        trpo.fit(**given)
    assert not list(Path().iterdir())


def test_restating_a_presets_value_changes_nothing():
    rising = [{"trust_region": {"max_kl": 0.01, "final_max_kl": 0.05}}]
    restated = layers.new_settings(rising, {"trust_region": {"max_kl": 0.01}})
    assert restated == layers.new_settings(rising, {})


def test_a_file_keeps_what_was_typed():
    Path("mine.yaml").write_text(
        "run_dir: 2024.10\nseed: 010\nenv_kwargs: {day: 2024-01-02, at: 12:30}"
    )
    settings = layers.settings_from(with_file({"config": "mine.yaml"}))
    assert (settings.run_dir, settings.seed) == ("2024.10", 10)
    assert settings.env_kwargs == {"day": "2024-01-02", "at": "12:30"}


ALIASES = "a0: &a0 [1, 1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: no", "gamma can't be False"),
        ("seed: 1\nseed: 2", r"seed is given twice \(line 2\)"),
        (ALIASES, "over 1,000,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("a: " + "[" * 99 + "]" * 99, "nested more than 32 deep"),
    ],
    ids=range(5),
)
def test_a_file_that_is_ambiguous_or_too_large_is_refused(text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(trpo.UsageError, match=message):
        resolved(config="mine.yaml")


def test_q_works_alone_where_no_episode_ends_in_failure():
    shares = [
        resolved(env=env, estimator="action_value").action_value.gae_share
        for env in ("Walk-v0", "Falling-v0")
    ]
    assert shares == [0, 0.5]
