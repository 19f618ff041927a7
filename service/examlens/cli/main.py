"""The `examlens` command. Its imports are lazy, so that `--help` is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
lazy from pydantic import ValidationError
lazy from sqlalchemy.exc import ArgumentError, DBAPIError

from examlens.core.runtime import tune_runtime
lazy from examlens import __version__
lazy from examlens.cli import analyze as terminal
lazy from examlens.cli import server
lazy from examlens.cli.assemble import assemble_files
lazy from examlens.core.credentials import KEY_FILE_NAME, load_or_generate_key
lazy from examlens.core.documents import load_documents_lazily
lazy from examlens.core.errors import ConfigurationError, ExamlensError
lazy from examlens.core.logging import configure_logs
lazy from examlens.core.settings import Settings
lazy from examlens.storage import schema
lazy from examlens.storage.database import Database
lazy from examlens.storage.queue.scheduling import QUEUES
lazy from examlens.storage.schema import explain_failure, require_current
lazy from examlens_workers.celery_worker import run_worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _exit_with_error(message: str) -> NoReturn:
    typer.echo(f"examlens: {message}", err=True)
    raise typer.Exit(2)


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Calibration, scoring and item-quality checks for exams."""
    tune_runtime()


@contextmanager
def _open_service_settings(**overrides: int | None) -> Iterator[Settings]:
    """Yield the settings, and report a start-up error in one line."""
    configure_logs()
    try:
        yield _load_settings().model_copy(update={k: v for k, v in overrides.items() if v})
    except (ConfigurationError, OSError) as error:
        _exit_with_error(str(error))
    except ArgumentError:
        _exit_with_error(
            "EXAMLENS_DATABASE_URL must look like postgresql://user:password@host/database."
        )
    except DBAPIError as error:
        _exit_with_error(explain_failure(error))


def _load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        _exit_with_error(f"EXAMLENS_{str(first['loc'][0]).upper()}: {first['msg']}")


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    demo: Annotated[bool, typer.Option("--demo", help="Analyze a simulated exam.")] = False,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Require no API key. Only on a loopback address.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, max=256, help="The number of API processes.")] = 1,
) -> None:
    """Run the API, and without a broker, its workers too."""
    with _open_service_settings() as settings:
        server.serve(settings, host, port, demo, no_auth, workers)


@app.command("key")
def print_key() -> None:
    """Print the write key that `serve` uses when EXAMLENS_API_KEYS is unset."""
    settings = _load_settings()
    if settings.api_keys:
        _exit_with_error(
            "EXAMLENS_API_KEYS is set, so `serve` accepts only those keys and generates none."
        )
    key_path = settings.data_dir.absolute() / KEY_FILE_NAME
    is_new = not key_path.exists()
    try:
        typer.echo(load_or_generate_key(settings.data_dir))
    except ConfigurationError as error:
        _exit_with_error(str(error))
    if is_new:
        typer.echo(
            f"examlens: generated {key_path}. If `serve` is already running, it uses another "
            "data directory: set EXAMLENS_DATA_DIR to that one.",
            err=True,
        )


@app.command()
def worker(
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Processes; one for each core, up to 4.")
    ] = None,
    queues: Annotated[
        str, typer.Option(envvar="EXAMLENS_QUEUES", help="The sizes of job to take.")
    ] = "small,medium,large",
) -> None:
    """Run a Celery worker."""
    with _open_service_settings(concurrency=concurrency) as settings:
        if not settings.broker_url:
            _exit_with_error(
                "A worker needs EXAMLENS_BROKER_URL. Without one, `serve` runs its own workers."
            )
        queue_names = [name.strip() for name in queues.split(",")]
        if not set(queue_names) <= set(QUEUES):
            _exit_with_error(
                f"--queues takes one or more of {', '.join(QUEUES)}, with commas between them."
            )
        database = Database(settings)
        require_current(database)
        database.engine.dispose()  # a connection must not cross the fork
        raise typer.Exit(run_worker(settings, settings.broker_url.get_secret_value(), queue_names))


class Severity(StrEnum):
    review = "review"
    reject = "reject"


def _declare_file_option(help: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, help=help)


@contextmanager
def _exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except ExamlensError as error:
        _exit_with_error(
            "\nexamlens: ".join(fault.format_with_options() for fault in error.faults)
            or error.detail
        )
    except OSError as error:
        _exit_with_error(str(error))


@app.command()
def analyze(
    responses: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="The answers. Optional with --ratings."),
    ] = None,
    *,
    out: Annotated[Path, typer.Option(file_okay=False, help="The output directory.")],
    items: Annotated[Path | None, _declare_file_option("The items, with their keys.")] = None,
    booklets: Annotated[
        Path | None, _declare_file_option("The order of the items in each booklet.")
    ] = None,
    ratings: Annotated[
        Path | None, _declare_file_option("The raters' scores, one per row.")
    ] = None,
    options: Annotated[str, typer.Option(metavar="JSON", help="An upload's options.")] = "{}",
    job: Annotated[str, typer.Option(metavar="JSON", help="A job's settings.")] = "{}",
    calibration: Annotated[
        Path | None, _declare_file_option("A calibration to score with, or to equate to.")
    ] = None,
    fail_on: Annotated[
        Severity | None,
        typer.Option(
            help="Exit with 1 if an item has this verdict or a worse one, or if the exam could "
            "not be checked."
        ),
    ] = None,
    candidate_reports: Annotated[
        bool, typer.Option("--candidate-reports", help="Also write each candidate's report.")
    ] = False,
    group_reports: Annotated[
        str | None,
        typer.Option(
            metavar="ATTRIBUTE", help="Also write a report for each value of it, such as school."
        ),
    ] = None,
) -> None:
    """Run a complete analysis without a server. Invalid input exits with status 2."""
    load_documents_lazily()
    with _exit_on_input_error():
        summary = terminal.analyze_files(
            responses,
            items=items,
            booklets=booklets,
            ratings=ratings,
            options=options,
            job=job,
            calibration=calibration,
            output_directory=out,
            candidate_reports=candidate_reports,
            group_reports=group_reports,
            limits=_load_settings(),
        )
    if fail_on and not terminal.check_gate(summary, fail_on.value):
        raise typer.Exit(1)


@app.command()
def assemble(
    items: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Item parameters and attributes.")
    ],
    request: Annotated[
        Path, typer.Option(exists=True, dir_okay=False, help="The blueprint and targets, as JSON.")
    ],
    out: Annotated[Path, typer.Option(file_okay=False, help="The directory for the results.")],
    standards: Annotated[
        str, typer.Option(metavar="JSON", help="Cuts on the proficiency scale, by name.")
    ] = "{}",
    options: Annotated[str, typer.Option(metavar="JSON", help="How to read the items.")] = "{}",
) -> None:
    """Assemble parallel forms. Exits with 1 if infeasible, 2 on invalid input, 3 on a timeout."""
    load_documents_lazily()
    with _exit_on_input_error():
        exit_code = assemble_files(items, request, standards=standards, options=options, out=out)
    raise typer.Exit(exit_code)


@app.command()
def migrate() -> None:
    """Bring the database up to date."""
    with _open_service_settings() as settings:
        schema.migrate(Database(settings))
        typer.echo("The database is up to date.")
