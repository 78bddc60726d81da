"""ONNX files, videos, plots and the dashboard."""

import csv
import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tasks
from gymnasium import spaces
from support import ROOT, command, events, scalars, summary
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import trpo
from trpo import plot
from trpo.environments.spaces import leaves
from trpo.reporting.curves import curves, interval, score_table
from trpo.reporting.history import History, find_groups


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return pytest.importorskip("onnxruntime").InferenceSession


def everything():
    observations = spaces.Dict(
        image=spaces.Box(0, 255, (6, 7, 3), np.uint8),
        numbers=spaces.Box(100, 900, (2, 2), np.float64),
        rest=spaces.Tuple(
            [spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
        ),
        seed=0,
    )
    parts = [
        spaces.Box(2, 9, (2,)),
        spaces.Box(0, 50, (1,), np.int32),
        spaces.Discrete(3, start=-1),
    ]
    actions = spaces.Tuple([*parts, spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)], seed=0)
    return tasks.Cue(
        observations,
        [observations.sample() for _ in "ab"],
        actions,
        [actions.sample() for _ in "ab"],
    )


def samples(space, rows):
    return gymnasium.vector.utils.batch_space(space, rows).sample()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (everything, {}),
        (
            "Recall-v0",
            {"env_kwargs": {"image": True, "masked": True}, "policy": {"memory": "lstm"}},
        ),
        ("Pendulum-v1", {"network": tasks.Noisy, "policy": {"memory": "gru"}}),
    ],
)
def test_onnx_gives_predicts_actions(env, settings, fit, session):
    policy = fit(env, **settings)
    trpo.export_onnx(policy, "policy.onnx")
    model, generator = session("policy.onnx"), np.random.default_rng(0)
    policy.observation_space.seed(0)
    for rows in (1, 50):
        observations, extras = samples(policy.observation_space, rows), {}
        if policy.masked:
            extras["action_mask"] = generator.permuted(
                np.tile([True, True, False], (rows, 1)), axis=1
            )
        if policy.state_size:
            extras["state"] = generator.normal(size=(rows, policy.state_size)).astype(np.float32)
            extras["episode_start"] = generator.random(rows) < 0.5
        actions, state = policy.predict(observations, **extras)
        feed = {
            leaf.name: leaf.pick(observations)
            for leaf in leaves(policy.observation_space, "observation")
        }
        feed = {
            name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in feed.items()
        }
        expected = [leaf.pick(actions) for leaf in leaves(policy.action_space, "action")]
        expected += [state] * (state is not None)
        for found, wanted in zip(model.run(None, feed | extras), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4, strict=True)


@pytest.mark.slow
def test_the_export_command_needs_no_environment(fit, session):
    policy = fit("tasks:Walk-v0", wrappers=["tasks.Doubled"], run_dir="run")
    command("export", "run=run", "output=out/policy.onnx", variables={"PYTHONPATH": str(ROOT)})
    assert list(Path("out").iterdir()) == [Path("out/policy.onnx")]
    assert str(ROOT).encode() not in Path("out/policy.onnx").read_bytes()
    model, observations = session("out/policy.onnx"), np.float32([[0.5, -1], [0, 9]])
    assert json.loads(model.get_modelmeta().custom_metadata_map["wrappers"]) == ["tasks.Doubled"]
    (actions,) = model.run(None, {"observation": observations})
    np.testing.assert_allclose(actions, policy.predict(observations)[0], atol=1e-6)


def test_video_with_no_display(fit):
    ffmpeg, image = pytest.importorskip("imageio_ffmpeg"), pytest.importorskip("PIL.Image")
    fit("Pendulum-v1", run_dir="run")
    headless = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    for name in ("play.mp4", "play.gif"):
        command(
            "evaluate", "run=run", "episodes=1", "max_steps=20", f"video={name}", variables=headless
        )
    assert ffmpeg.count_frames_and_secs("play.mp4")[0] == 20
    assert image.open("play.gif").n_frames == 10
    assert (
        "needs a display"
        in command("evaluate", "run=run", "render=true", status=2, variables=headless).stderr
    )


def test_the_dashboard(fit):
    pytest.importorskip("pygame")
    run = fit(
        "CartPole-v1", evaluation={"episodes": 1, "animation": True}, run_dir="<b>*run*"
    ).run_dir
    stored = events(run)
    assert stored.Images("eval/episode")[0].encoded_image_string.startswith(b"GIF89a")
    layout = Layout.FromString(
        stored.Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0]
    )
    patterns = [
        tag for group in layout.category for chart in group.chart for tag in chart.multiline.tag
    ]
    assert len(patterns) > 10
    assert all(
        sum(bool(re.match(p, tag)) for tag in stored.Tags()["scalars"]) == 1 for p in patterns
    )
    start = stored.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    chosen = HParamsPluginData.FromString(start).session_start_info.hparams
    assert chosen["gamma"].number_value == 0.995
    text = stored.Tensors("settings/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "&lt;b&gt;*run*" in markdown_to_safe_html(text)


def test_plot_groups_seeds_and_tabulates_scores(fit):
    pytest.importorskip("matplotlib")
    settings = {"evaluation": {"episodes": 2}, "total_steps": 1024}
    runs = [fit("CartPole-v1", seed=seed, threads=seed, **settings).run_dir for seed in (1, 2, 3)]
    other = fit("CartPole-v1", gamma=0.5, **settings).run_dir
    with next(other.glob("events*")).open("ab") as file:
        file.write(b"\xff\x00\x00\x00\x00\x00\x00\x00half of a record")
    printed = command(
        "plot", "runs=runs", "output=curves.png", "csv=scores.csv", "x=seconds"
    ).stdout
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    rows = {
        row["settings"]: row for row in csv.DictReader(Path("scores.csv").read_text().splitlines())
    }
    assert {label: row["runs"] for label, row in rows.items()} == {
        "gamma=0.995": "3",
        "gamma=0.5": "1",
    }
    mean = np.mean([summary(run)["eval_return_mean"] for run in runs])
    assert float(rows["gamma=0.995"]["eval_return"]) == pytest.approx(mean)
    assert "gamma=0.5" in printed
    (group,) = find_groups([other])
    assert group.runs[0].scalars["critic/loss"][1].tolist() == scalars(other, "critic/loss")


def test_curves_and_intervals():
    pytest.importorskip("scipy")
    lines = [
        np.stack([steps, 2 * steps]) for steps in (np.arange(1.0, 999), np.arange(5.0, 600, 7))
    ]
    grid, values = curves([History({}, {"tag": line}) for line in lines], "tag", False)
    assert grid[[0, -1]].tolist() == [5, 593]
    np.testing.assert_allclose(values[:, 1:-1], [2 * grid[1:-1]] * 2)
    scores = np.random.default_rng(0).normal(size=400)
    assert interval(scores) == pytest.approx(
        scores.mean() + np.array([-1.96, 1.96]) * scores.std() / 20, abs=0.01
    )


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1, 5.4e6, np.float64), (1e-60, 0, np.float64), (1, 0, np.float32)],
)
def test_onnx_takes_float64_where_float32_would_change_the_actions(
    unit, offset, dtype, fit, session
):
    policy = fit("Walk-v0", env_kwargs={"unit": unit, "offset": offset})
    trpo.export_onnx(policy, "policy.onnx")
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2)) * unit + offset
    (actions,) = session("policy.onnx").run(None, {"observation": observations.astype(dtype)})
    np.testing.assert_allclose(actions, policy.predict(observations)[0], atol=1e-5)
    assert pytest.importorskip("onnx").load("policy.onnx").ir_version == 8


def test_plot_groups_only_what_belongs_together_and_names_the_rest(fit, capsys):
    def interrupt(update):
        if update.steps == 256:
            raise KeyboardInterrupt

    evaluation = {"episodes": 1, "every": 128}
    for name, unit, seed in [("a0", 1, 0), ("a1", 1, 1), ("b0", 2, 0)]:
        fit(
            lambda unit=unit: tasks.Walk(unit),
            seed=seed,
            run_dir=f"runs/{name}",
            evaluation=evaluation,
        )
    with pytest.raises(KeyboardInterrupt):
        fit(
            lambda: tasks.Walk(1),
            seed=2,
            run_dir="runs/a2",
            callback=interrupt,
            evaluation=evaluation,
        )
    shutil.copytree("runs/a0", "runs/copy")
    Path("runs/a1/config.yaml").unlink()
    capsys.readouterr()
    groups = find_groups([Path("runs")])
    assert sorted([run.folder.name for run in group.runs] for group in groups) == [
        ["a0", "a1"],
        ["b0"],
    ]
    assert sorted(re.findall(r"Left out (\S+):", capsys.readouterr().err)) == [
        "runs/a2",
        "runs/copy",
    ]
    (row,) = score_table(find_groups([Path("runs/a2")]))
    assert (row["steps"], row["eval_return"]) == (256, scalars("runs/a2", "eval/return")[1])


def test_text_stays_text_in_a_csv(fit):
    gymnasium.register("-Formula-v0", tasks.Walk)
    fit("-Formula-v0")
    plot.command(["csv=scores.csv"])
    assert Path("scores.csv").read_text().splitlines()[1].startswith("'-Formula-v0,")
