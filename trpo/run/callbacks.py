"""The user's functions that are called after each update, and what they can do."""

from collections.abc import Callable, Sequence
from typing import Any

from trpo.environments.commands import Command
from trpo.environments.infos import as_number
from trpo.errors import FAILURES, RunError, UsageError, describe_error
from trpo.reporting.report import Report
from trpo.run.trainer import Trainer
from trpo.settings.names import import_named


class Update:
    """What a callback is given."""

    def __init__(self, trainer: Trainer, save: Callable[[str], None]) -> None:
        self._trainer, self._save = trainer, save
        self.steps, self.policy = trainer.progress.steps, trainer.published()
        reports = trainer.state.reports
        self.statistics = {tag: x for report in reports for tag, x in report.scalars.items()}
        """By TensorBoard tag. It has `eval/` tags when an evaluation was just made."""
        self.is_stopped = False

    def stop(self) -> None:
        """End the run here, with its final evaluation and checkpoint."""
        self.is_stopped = True

    def log(self, tag: str, value: Any) -> None:
        """Record a number at this step, in TensorBoard and with the trackers."""
        self.statistics[tag] = number = float(as_number(value, f"value logged as {tag}"))
        self._trainer.note(Report({tag: number}))

    def save(self, name: str) -> None:
        """Write a checkpoint that `trpo.load(run, name)` opens."""
        self._save(str(name))

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training environment. A resumed run sets it again."""
        self._command(Command("set", name, (value,)))

    def get_attr(self, name: str) -> list[Any]:
        """That attribute of each training environment."""
        return self._command(Command("get", name))

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every training environment. A resumed run calls it again."""
        return self._command(Command("call", name, arguments, keywords))

    def _command(self, command: Command) -> list[Any]:
        return self._trainer.obey(self._trainer.ranks.on_first(lambda: command))


Callback = Callable[[Update], object]


def call_back(callbacks: Sequence[Callback], trainer: Trainer, save: Callable[[str], None]) -> bool:
    """Whether to stop. The first rank calls the functions, and the others obey its commands."""
    if not callbacks:
        return False
    if not trainer.ranks.is_first:
        while command := trainer.ranks.on_first(lambda: None):
            trainer.obey(command)
        return False
    update = Update(trainer, save)
    for callback in callbacks:
        callback(update)
    trainer.ranks.on_first(lambda: None)
    return update.is_stopped


def named_callback(name: str) -> Callback:
    function = import_named(name, "callbacks")
    if not callable(function):
        raise UsageError(f"callbacks: {name} is not a function; write module:name")

    def callback(update: Update) -> None:
        try:
            function(update)
        except FAILURES as error:
            cause = error if isinstance(error, UsageError | RunError) else describe_error(error)
            raise RunError(f"callback {name} failed at step {update.steps:,}: {cause}") from error

    return callback
