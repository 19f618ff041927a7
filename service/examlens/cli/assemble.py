"""`examlens assemble`."""

from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from examlens.cli.analyze import sanitize_text
from examlens.core.json_parsing import parse_json
from examlens.library.assembly import assemble

_EXIT_CODES = {"assembled": 0, "infeasible": 1, "timed_out": 3, "undecided": 3}


def assemble_files(items: Path, request: Path, *, standards: str, options: str, out: Path) -> int:
    """Write the results to `out`, print a summary, and return the exit code."""
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading", total=1)
        assembly = assemble(
            items,
            request,
            standards=parse_json(standards, "standards"),
            options=parse_json(options, "options"),
            progress=lambda stage, done: bar.update(task, description=stage, completed=done),
        )
    assembly.write(out)
    result = assembly.summary
    lines = [*(f"Warning: {warning}" for warning in result.warnings), result.message]
    if counts := result.ineligible_item_counts:
        listed = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
        lines.insert(0, f"Items left out: {listed}.")
    for form in result.forms:
        cuts = "".join(f", raw cut '{name}' {cut:g}" for name, cut in form.raw_cuts.items())
        lines.append(f"Form {form.form}: objective {form.objective:.4g}{cuts}")
    lines.append(f"See {out / ('forms.csv' if result.forms else 'assembly.json')}")
    print(*map(sanitize_text, lines), sep="\n")
    return _EXIT_CODES[result.outcome]
