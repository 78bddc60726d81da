"""The entrypoint and the Docker files, with no image. scripts/check_image.sh tests a real one."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the image is Linux")
as_root = pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="needs root")

ROOT = Path(__file__).resolve().parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


@pytest.fixture
def project() -> Iterator[Path]:
    """A working folder, beside the entrypoint and programs that print how they were called."""
    # Other users can't enter pytest's own temporary folders.
    with tempfile.TemporaryDirectory() as name:
        base = Path(name)
        programs = dict.fromkeys(
            ["python", "tensorboard", "torchrun"], '#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@"\n'
        )
        programs["entrypoint"] = (ROOT / "scripts" / "docker_entrypoint.sh").read_text()
        for program, text in programs.items():
            (base / program).write_text(text)
        (base / "project").mkdir()
        for path in (base, *base.iterdir()):
            path.chmod(0o755)
        yield base / "project"


def enter(
    project: Path, *arguments: str, user: int | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [project.parent / "entrypoint", *arguments],
        cwd=project,
        env={"PATH": f"{project.parent}:{os.environ['PATH']}"},
        user=user,
        group=user,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "python -m trpo.train"),
        ("env=CartPole-v1 seed=1", "python -m trpo.train env=CartPole-v1 seed=1"),
        ("+env_kwargs.size=9", "python -m trpo.train +env_kwargs.size=9"),
        ("-m seed=0,1", "python -m trpo.train -m seed=0,1"),
        ("train seed=1", "python -m trpo.train seed=1"),
        ("evaluate run=a", "python -m trpo.evaluate run=a"),
        ("export run=a", "python -m trpo.export run=a"),
        ("plot runs=a", "python -m trpo.plot runs=a"),
        ("tensorboard --logdir=a", "tensorboard --logdir=a"),
        ("torchrun -m trpo.train", "torchrun -m trpo.train"),
        ("python mine.py", "python mine.py"),
    ],
)
def test_commands(project: Path, given: str, expected: str) -> None:
    assert enter(project, *given.split()).stdout.splitlines() == expected.split()


def test_arguments_stay_whole(project: Path) -> None:
    arguments = ["run_dir=my runs/*", "policy.hidden_sizes=[8, 8]"]
    assert enter(project, *arguments).stdout.splitlines()[3:] == arguments


@as_root
def test_root_becomes_the_folders_owner(project: Path) -> None:
    os.chown(project, 4321, 8765)
    result = enter(project, "sh", "-c", "id -u; id -G")
    assert (result.stdout.split(), result.stderr) == (["4321", "8765"], "")


@as_root
def test_no_shell_stays_behind_to_swallow_signals(project: Path) -> None:
    os.chown(project, 4321, 4321)
    result = enter(project, "sh", "-c", "echo $PPID; exit 143")
    assert (int(result.stdout), result.returncode) == (os.getpid(), 143)


@as_root
def test_a_folder_of_roots_is_noted_and_keeps_its_owner(project: Path) -> None:
    result = enter(project, "id", "-u")
    assert result.stdout == "0\n"
    assert "running as root" in result.stderr
    assert project.stat().st_uid == 0


@as_root
def test_a_chosen_user_is_kept(project: Path) -> None:
    os.chown(project, 4321, 4321)
    project.chmod(0o777)
    result = enter(project, "id", "-u", user=5555)
    assert (result.stdout, result.stderr) == ("5555\n", "")


@as_root
def test_folders_that_cannot_be_written_are_named(project: Path) -> None:
    os.chown(project, 4321, 4321)
    (project / "runs").mkdir(0o755)
    assert f"5555 can't write to {project} (owner 4321)" in enter(project, user=5555).stderr
    assert f"4321 can't write to {project}/runs (owner 0)" in enter(project).stderr
    assert enter(project, "tensorboard").stderr == ""


def test_compose_publishes_on_localhost_only() -> None:
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:6006:6006"]
    assert not any("network_mode" in service for service in SERVICES.values())


def test_compose_mounts_only_a_folder_that_exists() -> None:
    volumes = [volume for service in SERVICES.values() for volume in service["volumes"]]
    assert {volume.split(":")[0] for volume in volumes} == {"."}


def test_compose_resumes_and_needs_a_gpu_only_on_request() -> None:
    for name in ("train", "train-gpu"):
        assert "resume=auto" in SERVICES[name]["command"].split()
    assert all("profiles" in service for service in SERVICES.values() if "deploy" in service)


def test_the_images_extras_exist() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (extras,) = re.findall(r"^ARG EXTRAS=(.*)", DOCKERFILE, re.MULTILINE)
    assert set(extras.split(",")) <= set(project["optional-dependencies"])


def test_the_build_context_holds_what_is_copied() -> None:
    copies = re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)
    kept = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(copies).split()) == sorted(kept)
    assert all((ROOT / path).exists() for path in kept)
