"""Callbacks that act."""

import gymnasium
import numpy as np
import pytest
from compute.test_ranks import torchrun
from support import SMALL_ARGUMENTS, assert_same_run, command, scalars
from tasks import Doubled, Shop, harder

import trpo
from trpo.environments.commands import Command
from trpo.rollout.episodes import Episodes
from trpo.storage.checkpoint import Checkpoint

LEVEL = {"metrics": {"stats.level": "last"}}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Shop-v0", {"wrappers": [Doubled]}),
        ("Shop-v0", {"workers": 2}),
        (lambda: gymnasium.make_vec("Shop-v0", 4), {}),
    ],
)
def test_commands_reach_every_training_environment_and_no_other(env, settings, fit):
    seen = {}

    def look(update):
        seen[update.steps] = update.get_attr("level"), update.statistics.get("eval/stats.level")
        if "maps" not in seen:
            update.set_attr("level", 2.0)
            seen["maps"] = update.call("load_map", "hills", bonus=0.5)

    fit(env, callback=[look], evaluation={"episodes": 2}, run_dir="run", **LEVEL, **settings)
    assert seen.pop("maps") == ["hills 1"] * 4
    assert seen[max(seen)] == ([2.5] * 4, 1)
    assert scalars("run", "episode/stats.level")[-1] == 2.5


@pytest.mark.parametrize("stop", [128, 256, 384])
def test_a_curriculum_survives_a_resume_exactly(stop, fit):
    fit("Shop-v0", env_kwargs={"length": 70}, callback=harder, run_dir="whole")
    stops = [harder, lambda update: update.steps == stop and update.stop()]
    fit("Shop-v0", env_kwargs={"length": 70}, callback=stops, run_dir="broken")
    trpo.fit(resume="broken", callback=harder)
    assert scalars("broken", "episode/return") == scalars("whole", "episode/return")
    assert_same_run("whole", "broken")


@pytest.mark.slow
def test_named_callbacks_log_save_and_reach_every_rank():
    own = ["env=tasks:Shop-v0", "callbacks=[tasks:harder]", "metrics.stats.level=last"]
    torchrun("-m", "trpo.train", *own, *SMALL_ARGUMENTS, "total_steps=512", "run_dir=run")
    assert scalars("run", "mine/maps") == [4]
    assert scalars("run", "episode/stats.level")[-1] == 2.5
    assert Checkpoint.read("run", "level-1").progress.steps == 256
    assert trpo.load("run", "level-1").predict([0, 0])[0].shape == (2,)
    refusal = command("train", "resume=run", "env=tasks:Shop-v0", status=2).stderr
    assert "would import tasks:harder" in refusal


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (lambda update: update.save("../away"), "can't be named"),
        (lambda update: update.save("best"), "can't be named"),
        (lambda update: update.call("fly"), "call of fly: AttributeError"),
        (lambda update: update.log("mine", "much"), "not a number"),
    ],
)
def test_a_wrong_request_names_its_cause_and_loses_nothing(callback, cause, fit):
    with pytest.raises((ValueError, trpo.RunError), match=cause):
        fit(Shop, callback=callback, run_dir="run")
    assert Checkpoint.read("run").progress.steps == 128


def test_values_come_back_from_a_checkpoint_as_they_were(fit, capsys):
    value, seen = {1: (np.float32([1, 2]), "a")}, []

    def assign(update):
        update.set_attr("goal", value)
        update.set_attr("handle", object())

    fit("Shop-v0", callback=assign, run_dir="run")
    assert "won't repeat handle" in capsys.readouterr().err
    trpo.fit(resume="run", total_steps=640, callback=lambda u: seen.extend(u.get_attr("goal")))
    np.testing.assert_equal(seen, [value] * 4)
    assert seen[0][1][0].dtype == np.float32


def test_a_value_that_is_set_at_each_update_does_not_pile_up():
    episodes = Episodes.first(2)
    for step in range(50):
        episodes = episodes.obeyed(Command("set", "level", (step,), step=step))
    assert [command.arguments for command in episodes.commands] == [(48,), (49,)]
