"""Draw learning curves and print final scores: python -m trpo.plot runs=runs output=curves.png

  runs=FOLDER          searched for runs at any depth; several as [one,two]
  output=curves.png    or .svg or .pdf
  x=steps              or seconds
  tag=episode/return   any TensorBoard tag, such as eval/return or episode/is_success
  csv=FILE.csv         also write the table of final scores

Runs that differ only in their seed form one curve, with a 95% bootstrap interval.
"""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from trpo.cli.arguments import read_options, unquoted
from trpo.cli.commands import run_command
from trpo.settings.schema import Validated
from trpo.storage.files import output_path, replacing


@dataclass(frozen=True)
class Options(Validated):
    runs: str = "runs"
    output: str = "curves.png"
    x: Literal["steps", "seconds"] = "steps"
    tag: str = "episode/return"
    csv: str | None = None


def command(arguments: list[str]) -> None:
    options = read_options(Options, arguments, paths=("runs", "output", "csv"))

    from trpo.reporting.curves import draw, score_table
    from trpo.reporting.history import find_groups

    is_list = options.runs.startswith("[") and not Path(options.runs).exists()
    names = options.runs.strip("[]").split(",") if is_list else [options.runs]
    groups = find_groups([Path(unquoted(name.strip())).expanduser() for name in names])
    output = output_path(options.output, (".png", ".svg", ".pdf"))
    draw(groups, options.tag, options.x == "seconds", output)
    print(f"Wrote {options.output}", file=sys.stderr)
    rows = score_table(groups)
    if options.csv:
        with (
            replacing(output_path(options.csv, (".csv",))) as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            csv.writer(file).writerows([rows[0], *(map(as_text, row.values()) for row in rows)])
    print(aligned(rows))


def as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def aligned(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        return (
            f"{value:.5g}"
            if isinstance(value, float)
            else "-"
            if value in (None, "")
            else str(value)
        )

    lines = [list(rows[0]), *([cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


if __name__ == "__main__":
    run_command("plot", command, lambda: __doc__)
