"""The real clients: Weights & Biases offline, and MLflow on a local store."""

import json
from pathlib import Path

import pytest
from support import SMALL_ARGUMENTS, command, events, scalars

RUN = ["env=CartPole-v1", "total_steps=256", "run_dir=run", *SMALL_ARGUMENTS]


@pytest.fixture(autouse=True)
def _local(tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def wandb_records(path):
    """A log is blocks of 32 KiB, of pieces that each have a checksum, a length and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        length, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        pending, place = pending + content[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""
        place += -place % 2**15 if -place % 2**15 < 7 else 0


def test_both_get_the_settings_and_every_scalar_across_a_resume():
    import mlflow

    command("train", *RUN, "trackers=[wandb,mlflow]")
    command("train", "resume=run", "total_steps=512")
    tags, kls = set(events("run").Tags()["scalars"]), scalars("run", "trust_region/kl")

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("trpo").experiment_id])
    assert (run.info.status, run.data.params["batch_size"]) == ("FINISHED", "128")
    assert set(run.data.metrics) == tags
    history = client.get_metric_history(run.info.run_id, "trust_region/kl")
    assert [one.step for one in history] == [128, 256, 384, 512]
    assert [one.value for one in history] == pytest.approx(kls)

    logs = sorted(Path("run/wandb").glob("offline-*/*.wandb"))
    assert len({path.name for path in logs}) == 1
    records = [record for path in logs for record in wandb_records(path)]
    rows = [
        {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}
        for record in records
        if (items := record.history.item)
    ]
    assert {tag for row in rows for tag in row} >= tags
    assert [row["trust_region/kl"] for row in rows] == pytest.approx(kls)
    config = {item.key: item.value_json for record in records for item in record.config.update}
    assert config["batch_size"] == "128"


def test_a_failing_tracker_does_not_end_the_run(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-scheme:nowhere")
    errors = command("train", *RUN, "trackers=[mlflow]").stderr
    assert errors.count("mlflow failed, and the run goes on") == 1
    assert len(scalars("run", "trust_region/kl")) == 2
