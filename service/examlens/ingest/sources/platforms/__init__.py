"""One adapter for each platform or scanner. Register a new one in `SOURCES`."""

from examlens.ingest.sources.export import Source
from examlens.ingest.sources.platforms import (
    canvas,
    google_forms,
    gradescope,
    microsoft_forms,
    moodle,
    zipgrade,
)

# The tabular exports. QTI results are an archive.
SOURCES = {
    "moodle": Source("a Moodle quiz report", moodle.matches_header, moodle.adapt),
    "canvas": Source("a Canvas student analysis", canvas.matches_header, canvas.adapt),
    "google_forms": Source("a Google Forms quiz", google_forms.matches_header, google_forms.adapt),
    "microsoft_forms": Source(
        "a Microsoft Forms quiz", microsoft_forms.matches_header, microsoft_forms.adapt
    ),
    "gradescope": Source("Gradescope scores", gradescope.matches_header, gradescope.adapt),
    "zipgrade": Source("a ZipGrade export", zipgrade.matches_header, zipgrade.adapt),
}
