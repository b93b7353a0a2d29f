"""The command line. Imports are lazy, so a command loads only what it uses."""

import atexit
import gc
import importlib
import json
import logging
import os
import shlex
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any
lazy from importlib import metadata

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperOption
lazy from dvc.exceptions import DvcException

from pipeline.common.errors import UserError
lazy from pipeline.common import storage
lazy from pipeline.comparison.compare import compare as compare_losses
lazy from pipeline.comparison.output_directory import AUDIT_FILE, REPORTS
lazy from pipeline.comparison.review import review as draw_review
lazy from pipeline.comparison.verified_table import REVIEW_FILE
lazy from pipeline.deployment.evaluate import evaluate as evaluate_model
lazy from pipeline.deployment.export import export_model
lazy from pipeline.deployment.predict_file import open_prediction_table, write_predictions
lazy from pipeline.experiment.digest import compute_package_digest
lazy from pipeline.experiment.dvc_run_cache import fill_run_cache
lazy from pipeline.experiment.scaffold import create_project
lazy from pipeline.experiment.worker_pools import start_parent_watchdog
lazy from pipeline.experiment.workspace import Workspace
lazy from pipeline.io.output import select_writer
lazy from pipeline.predict import Predictor

app = typer.Typer(
    help="Which loss should I train my text classifier with?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[
    Path, Argument(help="CSV, TSV, JSON, Parquet, CoNLL, a workbook or a tool's export.")
]
Text = Annotated[
    list[str] | None,
    Option(metavar="COL", help="A text column: a name, a dotted path or a number. Repeatable."),
]
Label = Annotated[
    list[str] | None,
    Option(metavar="COL", help="The label column. Repeat it for a 0/1 column per label."),
]
DropLabel = Annotated[
    list[str] | None, Option(metavar="LABEL", help='A label that means "unlabelled".')
]
ModelDirectory = Annotated[Path, Argument(help="The --out directory of `compare`, or an export.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if the guess is wrong.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the file has one.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
Settings = Annotated[
    list[str] | None, Option("-S", "--set", metavar="KEY=VALUE", help="Change a parameter.")
]
Parameters = Annotated[Path, Option(help="The parameter file.", exists=True, dir_okay=False)]


class StrictCommand(TyperCommand):
    """Refuses a repeated option that selects data, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(args=list(args))
        options = Counter(option for option in parameters if isinstance(option, TyperOption))
        for option, use_count in options.items():
            if use_count > 1 and option.name in (
                "task",
                "test",
                "verified",
                "group",
                "time",
                "sheet",
                "test_sheet",
            ):
                raise UserError(f"{option.opts[0]} takes one value, but is given {use_count} times")
        return super().parse_args(ctx, args)


def print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lossbench {metadata.version('lossbench')}")
        raise typer.Exit


@app.callback()
def configure_logging(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # Standard output holds the CSV of `predict`, or the JSON of `evaluate`.
    stream = sys.stderr if context.invoked_subcommand in ("predict", "evaluate") else sys.stdout
    logger = logging.getLogger("pipeline")
    handler = logging.StreamHandler(stream)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    context.call_on_close(lambda: logger.removeHandler(handler))


@app.command(cls=StrictCommand)
def compare(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="For the report, the model and the audit.")],
    text: Text = None,
    label: Label = None,
    task: Annotated[
        str | None, Option(help="single_label, multi_label or token_labeling. Detected by default.")
    ] = None,
    test: Annotated[Path | None, Option(help="A test file, instead of cross-validation.")] = None,
    verified: Annotated[
        Path | None, Option(metavar="FILE", help="Verified labels, such as OUT/review.csv.")
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Rows with equal cells share a fold. Detected by default."),
    ] = None,
    no_group: Annotated[bool, Option("--no-group", help="Use no group column.")] = False,
    time: Annotated[
        str | None, Option(metavar="COL", help="Train on earlier rows, and score on later ones.")
    ] = None,
    no_time: Annotated[bool, Option("--no-time", help="Ignore any date column.")] = False,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    test_sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of the test file to read.")
    ] = None,
    drop_label: DropLabel = None,
    whole_labels: Annotated[
        bool, Option("--whole-labels", help='Take a cell such as "a,b" as one class.')
    ] = False,
    metric: Annotated[
        str | None,
        Option(
            help="auto (the default), accuracy, macro_f1, balanced_accuracy, micro_f1 or span_f1."
        ),
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="A model on the Hugging Face hub, or a directory.")
    ] = None,
    settings: Settings = None,
    jobs: Annotated[int | None, Option(min=1, help="Workers; by default one per core.")] = None,
) -> None:
    """Compare losses on your own file, keep the best model, and list likely label errors."""
    if (group and no_group) or (time and no_time):
        raise UserError("--group excludes --no-group, and --time excludes --no-time")
    comparison = compare_losses(
        file,
        text=text,
        label=label,
        task=task,
        test=test,
        verified=verified,
        group=False if no_group else group,
        time=False if no_time else time,
        metric=metric,
        out=out,
        encoder=encoder,
        settings=settings or [],
        jobs=jobs,
        encoding=encoding,
        header=header,
        drop_labels=drop_label or [],
        whole_labels=whole_labels,
        sheet=sheet,
        test_sheet=test_sheet,
    )
    print(f"\n{comparison}\n")
    print(f"Report: {out / REPORTS / 'index.html'}")
    print(f"Audit:  {out / AUDIT_FILE}")
    print(f"Model:  lossbench predict {shlex.quote(str(out))} FILE")
    verification = comparison.verification
    can_review = "review" in comparison.model.task_type.supported_options
    if can_review and (verification is None or verification.is_another_round_useful):
        print(f"Review: lossbench review {shlex.quote(str(out))} --rows 50")


@app.command()
def review(
    out: Annotated[Path, Argument(help="The --out directory of `compare`.")],
    rows: Annotated[int, Option(min=1, help="How many rows to add.")] = 50,
    seed: Annotated[int, Option(min=0, help="Of the sample.")] = 0,
) -> None:
    """Add the rows that are most worth verifying to OUT/review.csv."""
    draw_review(out, rows, seed)
    print("Open it in a spreadsheet, and type each row's true label under verified_label, also")
    print("where the given label is right. Then run `review` for another round, or repeat your")
    print(f"`compare` command with --verified {shlex.quote(str(out / REVIEW_FILE))}")


@app.command(cls=StrictCommand)
def predict(
    directory: ModelDirectory,
    file: File,
    text: Text = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv, .jsonl, .parquet or .conll file to write."),
    ] = None,
    min_precision: Annotated[
        float | None,
        Option(metavar="P", help="Abstain so that this share of labels is right, such as 0.95."),
    ] = None,
) -> None:
    """Label a file's texts with the kept model; on standard output, unless --output."""
    if output and output.exists() and file.exists() and output.samefile(file):
        raise UserError(f"--output {output} is the input file; choose another name")
    predictor = Predictor(directory)
    write = select_writer(output, predictor.task_type)
    table = open_prediction_table(predictor, file, text, encoding, header, sheet)
    with storage.open_atomically(output) if output else nullcontext(sys.stdout.buffer) as out:
        notes = write_predictions(predictor, table, out, write, min_precision)
    print(*notes, sep="\n", file=sys.stderr)


@app.command(cls=StrictCommand)
def evaluate(
    directory: ModelDirectory,
    file: File,
    text: Text = None,
    label: Label = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    drop_label: DropLabel = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score the kept model on new labelled rows, and say whether its estimate held."""
    evaluation = evaluate_model(
        directory,
        file,
        text=text,
        label=label,
        encoding=encoding,
        header=header,
        sheet=sheet,
        drop_labels=drop_label,
    )
    print(*evaluation.notes, sep="\n", file=sys.stderr)
    print(json.dumps(evaluation.to_dict(), indent=1) if as_json else evaluation)


@app.command()
def export(
    directory: ModelDirectory,
    target: Annotated[Path, Argument(help="A new directory.")],
) -> None:
    """Copy the kept model and its encoder to a directory that predicts anywhere, offline."""
    export_model(directory, target)
    print(f"Exported. Use it with: lossbench predict {shlex.quote(str(target))} FILE")


@app.command()
def init(directory: Path, settings: Settings = None) -> None:
    """Make a new copy of the benchmark, ready for `dvc repro`."""
    create_project(directory, settings or [])
    print(f"Made {directory}. Run `dvc repro` there; `dvc exp run` needs a git commit first.")


@app.command()
def repro(params: Parameters = Path("params.yaml")) -> None:
    """Run `dvc repro` on the pipeline beside the parameter file."""
    pipeline_file = str(params.with_name("dvc.yaml"))
    os.execv(sys.executable, [sys.executable, "-m", "dvc", "repro", pipeline_file])


@app.command()
def remember() -> None:
    """Put up-to-date results into DVC's run cache, so that undoing an experiment trains nothing."""
    try:
        print(f"The run cache holds {fill_run_cache()} up-to-date stages.")
    except DvcException as error:
        raise UserError(str(error)) from error


@app.command(hidden=True)
def stage(
    name: str,
    arguments: Annotated[list[str] | None, Argument()] = None,
    params: Parameters = Path("params.yaml"),
) -> None:
    """Run one stage of dvc.yaml: the file of that name in pipeline/stages."""
    if "DVC_STAGE" in os.environ:
        start_parent_watchdog(os.getppid())
    initial_state = params.read_bytes(), compute_package_digest()
    module = importlib.import_module(f"pipeline.stages.{name}")
    module.run_stage(Workspace.load(params), *arguments or [])
    # DVC hashes a stage's inputs after it has run. Training reads plans, which no one edits.
    if name != "train" and initial_state != (params.read_bytes(), compute_package_digest()):
        raise UserError(f"{params} or the code was edited during the {name} stage; run again")


def main() -> None:
    """Run the command line, and show an error that the user can fix as one line."""
    # A label may be in a script that the terminal lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Collecting garbage among the imported modules would take a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="lossbench")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; use fewer rows, or fewer workers (--jobs or run.jobs)")
