"""A coverage-guided fuzzer for `POST /v1/datasets`. pytest does not run it.

    .venv/bin/python -m tests.fuzz_reading /tmp/fuzz --seconds 600

It calls the ASGI application in its own process, with a temporary SQLite database. `sys.monitoring`
reports each line and branch on its first execution. An upload that reaches a new one joins the
corpus, and is also stored and exported. The mutations include following a fault's `options`.

A 5xx response is saved as `error-*.pickle` with its traceback, and the run continues. A timeout,
a peak resident size over 1 GB or a crash ends it, with the upload in `current.pickle`. The exit
status is then not 0. `--replay FILE` sends one saved upload.
"""

import argparse
import faulthandler
import io
import json
import os
import pickle
import random
import re
import resource
import sys
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("POLARS_MAX_THREADS", "1")

import structlog
from starlette.testclient import TestClient

import examlens
from examlens.api import examples
from examlens.api.app import create_app
from examlens.api.auth.middleware import AuthConfig
from examlens.api.state import AppState
from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.schema import migrate
from tests.support import exports
from tests.support.file_formats import FILE_FORMATS, read_zip, to_zip
from tests.unit.ingest.test_suggestions import CASES

TIMEOUT_SECONDS = 30
MAX_RESIDENT_BYTES = 10**9
MAX_FILE_BYTES = 1 << 16
ACCEPTED_UPLOAD_WEIGHT = 4
PART_NAMES = ("responses", "items", "booklets", "ratings")
TOKENS = [
    *(character.encode() for character in ',;\t|"\n\r \0.-*=<>{}[]019AB\ufeffé'),
    *b"NA KEY Total id item key booklet answers type numeric max_score A|B=0.5 1,000 1e99".split(),
    *b"-1 1/0 nan 4294967296 99999999999999999999 \xff\xfe".split(),
]
OPTION_VALUES = {
    "layout": ["wide", "long", "string"],
    "header": [True, False],
    "transpose": [True, False],
    "key_row": [None, 1, 2, 3],
    "skip_rows": [[1], [2], [2, 3, 4]],
    "keep_rows": [[2, 3]],
    "sheet": ["A", ["A", "B"], ["Sheet1"]],
    "separator": [",", ";", " "],
    "encoding": ["cp1250", "utf-16"],
    "decimal_separator": [".", ","],
    "id_column": ["id", "1", "q1"],
    "attribute_columns": [["1"], ["booklet"], ["id"]],
    "ignore_columns": [["q1"], ["id"], ["key"]],
    "answers_by": ["item", "position"],
    "attempt": ["first", "last", "best"],
    "source": [None, "plain", "moodle", "canvas", "google_forms", "zipgrade", "qti"],
    "codes": [{"not_presented": ["", "9"]}, {"correct": ["A"], "wrong": ["B"]}],
    "choices": [["A", "B", "C"]],
    "points": [{"wrong": -1}],
    "fixed_width": [{"id": [1, 2], "answers": [3, 4]}],
}


@dataclass(frozen=True)
class Upload:
    files: list[bytes]  # in the order of PART_NAMES
    options: dict
    suggestions: list[dict] = field(default_factory=list)  # from its faults


def encode_text(content):
    return content.encode() if isinstance(content, str) else content


def generate_seeds():
    for case in CASES.values():
        yield Upload([encode_text(file or "") for file in case.files], case.options)
    for write_export in (*exports.TABULAR.values(), exports.write_qti):
        content = write_export(exports.SHEETS)
        yield Upload(
            [encode_text(exports.to_csv(content) if isinstance(content, list) else content)], {}
        )
    rows = [line.split(",") for line in ("id,école,q1,q2", "007,Zoë,A,B", "8,Ana,,A")]
    for write_table in FILE_FORMATS.values():
        yield Upload([write_table(rows), b"item_id,key\nq1,A\nq2,B|C=0.5\n"], {})
    yield Upload([b"i1,i2\n11,A,B\n12,B,B\n", b"A,B\n"], {})
    yield Upload([b"item,key,11,12\nq1,A,A,B\nq2,B,B,B\n"], {"transpose": True})
    document = {"items": [{"item_id": "q1", "key": "A"}, {"item_id": "q2", "key": "B"}]}
    yield Upload([json.dumps(document | examples.SCORING).encode()], {})


def mutate_bytes(content, donor, rng):
    # A changed byte fails a zip's checksum, so most mutations apply to a member.
    if content.startswith(b"PK") and rng.random() < 0.9:
        try:
            members = read_zip(content)
            name = rng.choice(list(members))
        except Exception:  # an earlier mutation has corrupted the archive
            return content
        return to_zip(members | {name: mutate_bytes(members[name], donor, rng)})
    pieces = rng.choice(
        [
            re.split(rb"([,;\n<>\"])", content),
            content.splitlines(keepends=True),
            [content[index : index + 1] for index in range(len(content))],
        ]
    ) or [b""]
    index = rng.randrange(len(pieces))
    start = rng.randrange(len(donor) + 1)
    pieces[index] = rng.choice(
        [
            b"",
            rng.choice(TOKENS),
            rng.choice(pieces),
            pieces[index] + rng.choice(TOKENS),
            pieces[index] * rng.choice([2, 3, 30, 1000]),
            rng.randbytes(min(len(pieces[index]), 4)),
            donor[start : start + rng.randrange(64)],
        ]
    )
    return b"".join(pieces)[:MAX_FILE_BYTES]


def mutate_upload(upload, donor, rng):
    files, options = list(upload.files), upload.options
    if upload.suggestions and rng.random() < 0.5:
        options = options | rng.choice(upload.suggestions)
    for _ in range(rng.choice([1, 1, 2, 4])):
        index, draw = rng.randrange(len(files)), rng.random()
        if draw < 0.15:
            name = rng.choice(list(OPTION_VALUES))
            options = options | {name: rng.choice(OPTION_VALUES[name])}
        elif draw < 0.2:
            files[index + 1 :] = donor.files[index + 1 :]
        else:
            files[index] = mutate_bytes(files[index], rng.choice(donor.files), rng)
    return Upload(files, options)


class Coverage:
    """Counts the distinct lines and branches of examlens that have been executed."""

    def __init__(self):
        self.location_count = 0
        self._source_directory = str(Path(examlens.__file__).parent)
        monitoring, events = sys.monitoring, sys.monitoring.events
        monitoring.use_tool_id(monitoring.COVERAGE_ID, "fuzz_reading")
        for event in (events.LINE, events.BRANCH_LEFT, events.BRANCH_RIGHT):
            monitoring.register_callback(monitoring.COVERAGE_ID, event, self._count_location)
        monitoring.set_events(
            monitoring.COVERAGE_ID, events.LINE | events.BRANCH_LEFT | events.BRANCH_RIGHT
        )

    def _count_location(self, code, *_):
        self.location_count += code.co_filename.startswith(self._source_directory)
        return sys.monitoring.DISABLE  # each location is reported once


class Fuzzer:
    def __init__(self, client, output_directory):
        self.client, self.output_directory = client, output_directory
        self.corpus, self.status_counts, self.error_names = [], Counter(), set()
        self.coverage = Coverage()
        self._last_error = None

    def capture_log_event(self, _logger, _level, event):
        """A structlog processor, since the application logs the exception behind a 500."""
        if isinstance(event.get("exc_info"), BaseException):
            self._last_error = event["exc_info"]
        raise structlog.DropEvent

    def run_upload(self, upload):
        (self.output_directory / "current.pickle").write_bytes(pickle.dumps(upload))
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        location_count = self.coverage.location_count
        try:
            response = self._post(upload, dry_run=True)
            if self.coverage.location_count > location_count:
                faults = response.json().get("errors", [])
                suggestions = [patch for fault in faults for patch in fault["options"]]
                self.corpus.append(replace(upload, suggestions=suggestions))
                if response.is_success:
                    # Most mutations are rejected early, so accepted uploads get a higher weight.
                    self.corpus += [upload] * ACCEPTED_UPLOAD_WEIGHT
                    response = self._store_and_export(upload)
            self.status_counts[response.status_code] += 1
            if response.is_server_error:
                self._save_error(upload, self._last_error or RuntimeError(response.text))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a Polars panic is not an Exception
            self._save_error(upload, error)
        faulthandler.cancel_dump_traceback_later()
        if get_peak_resident_bytes() > MAX_RESIDENT_BYTES:
            sys.exit(f"The peak resident size is {get_peak_resident_bytes():,} bytes.")

    def _post(self, upload, *, dry_run):
        files = {
            name: (name, io.BytesIO(content))
            for name, content in zip(PART_NAMES, upload.files, strict=False)
            if content or len(upload.files) < len(PART_NAMES)  # beside ratings, empty is omitted
        }
        data = {"options": json.dumps(upload.options)}
        return self.client.post("/v1/datasets", files=files, data=data, params={"dry_run": dry_run})

    def _store_and_export(self, upload):
        response = self._post(upload, dry_run=False)
        if not response.is_success:
            return response
        return self.client.get(f"/v1/datasets/{response.json()['id']}/responses.csv")

    def _save_error(self, upload, error):
        frames = traceback.extract_tb(error.__traceback__)
        locations = [
            f"{Path(frame.filename).stem}-{frame.lineno}"
            for frame in frames
            if "examlens" in Path(frame.filename).parts
        ]
        name = "-".join(["error", type(error).__name__, *locations[-1:]])
        if name not in self.error_names:
            self.error_names.add(name)
            (self.output_directory / f"{name}.pickle").write_bytes(pickle.dumps(upload))
            text = "".join(traceback.format_exception(error))
            (self.output_directory / f"{name}.txt").write_text(f"{text}\n{upload!r}\n")


def get_peak_resident_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux reports KiB


def create_client(data_directory):
    settings = Settings(data_dir=data_directory, database_url=None)
    database = Database(settings)
    migrate(database)
    app = create_app(AppState(settings, database, lambda *_: None), AuthConfig(keys=[]))
    return TestClient(app, base_url="http://localhost")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replay", type=Path)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    faulthandler.enable()
    rng = random.Random(arguments.seed)
    seeds = (
        [pickle.loads(arguments.replay.read_bytes())] if arguments.replay else [*generate_seeds()]
    )
    with TemporaryDirectory() as data_directory, create_client(Path(data_directory)) as client:
        fuzzer = Fuzzer(client, arguments.output_directory)
        structlog.configure(processors=[fuzzer.capture_log_event])
        for upload in seeds:
            fuzzer.run_upload(upload)
        seed_location_count = fuzzer.coverage.location_count
        deadline = time.monotonic() + (0 if arguments.replay else arguments.seconds)
        while time.monotonic() < deadline:
            fuzzer.run_upload(mutate_upload(*rng.choices(fuzzer.corpus, k=2), rng))
    print(
        f"Responses by status: {dict(sorted(fuzzer.status_counts.items()))}\n"
        f"Lines and branches: {seed_location_count:,} from the seeds, "
        f"{fuzzer.coverage.location_count:,} in all\n"
        f"Peak resident size: {get_peak_resident_bytes() / 1e6:,.0f} MB\n"
        f"Errors: {', '.join(sorted(fuzzer.error_names)) or 'none'}"
    )
    sys.exit(bool(fuzzer.error_names))


if __name__ == "__main__":
    main()
