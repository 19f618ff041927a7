"""Candidate and group reports explain each decision, and disclose no other group."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from examlens.core.errors import InputError
from examlens.report import printed_files
from examlens.report.decisions import DecisionExplainer
from examlens.report.output_directory import write_output_directory
from examlens.report.printed import ReportSource, render_candidates
from examlens.schemas.results.summary import FlaggedItem
from tests.support.exams import read_exam, run_analysis
from tests.support.file_formats import to_text

ITEMS = [[f"{section}{index}", "A", section] for section in ("Maths", "Art") for index in range(6)]
RULES = {
    "model": "2pl",
    "scale": {"slope": 100, "intercept": 500},
    "composites": {"z": {"weights": {"Maths_score": 0.3333, "Art_score": 1}, "standardize": True}},
    "grades": {"on": "Maths_scale_score", "minimums": {"A": 550, "B": 450}, "otherwise": "C"},
    "pass_rule": {
        "minimums": {
            "score": 5,
            "Art_score": 2,
            "z": -0.5,
            "Maths_proficiency": -1,
            "percentile": 30,
        }
    },
    "ranking": {"by": ["z", "score"], "within": "school"},
}


def analyze_schools(sizes, **settings):
    """The first examinee of each school solves all of Maths and is absent from Art."""
    rng, rows = np.random.default_rng(0), []
    for school, size in sizes.items():
        for index in range(size):
            marks = np.where(1.5 * rng.normal() + rng.logistic(size=12) > 0, "A", "B").tolist()
            rows.append([f"{school}-{index}", school, *(marks if index else ["A"] * 6 + [""] * 6)])
    header = ["id", "school", *(item_id for item_id, *_ in ITEMS)]
    exam = read_exam(to_text([header, *rows]), to_text([["item_id", "key", "section"], *ITEMS]))
    return run_analysis(exam, **settings)


def read_pages(path):
    """Return the text of each printed page."""
    articles = re.findall(r"<article.*?</article>", path.read_text(), re.DOTALL)
    return [" ".join(html.unescape(re.sub("<[^>]*>", " ", text)).split()) for text in articles]


@pytest.fixture(scope="module")
def analysis():
    return analyze_schools({"North": 73, "South": 40, "East": 30, "Tiny": 3}, **RULES)


@pytest.fixture(scope="module")
def records(analysis):
    return analysis.get_scores(0, analysis.examinee_count).to_rows()


def test_a_minimum_is_shown_as_missed_exactly_for_those_who_failed(analysis, records):
    explainer = DecisionExplainer(analysis.result.summary)
    assert {record["passed"] for record in records} == {True, False}
    for record in records:
        outcomes = [entry.is_reached for entry in explainer.list_requirements(record)]
        assert all(outcomes) if record["passed"] else False in outcomes


def test_composite_terms_add_up(analysis, records):
    def parse(text):
        return float(text.replace("−", "-"))

    terms = DecisionExplainer(analysis.result.summary).list_composite_terms(records[1], "z")
    total = sum(parse(term.weight) * parse(term.z_score) for term in terms)
    assert total == pytest.approx(records[1]["composites"]["z"], abs=1e-5)


def test_candidate_reports_give_reasons_and_one_rank(analysis, records, tmp_path):
    write_output_directory(analysis, tmp_path, (), candidate_reports=True)
    pages = read_pages(tmp_path / "candidate-reports.html")
    assert len(pages) == 146
    assert "Not passed" in pages[0] and "points in the whole exam 6 5 Reached" in pages[0]
    assert "You missed the minimum for points in Art, and for combined score “z”." in pages[0]
    assert "Rank" not in pages[0]
    assert f"Rank {records[1]['rank']} of 72 " in pages[1]
    assert "among the 72 ranked candidates whose school is North" in pages[1]
    assert "grade rests on your scale score in Maths" in pages[1]
    assert "_score" not in " ".join(pages)


@pytest.mark.parametrize(
    ("sizes", "has_comparison"),
    [
        ({"A": 73, "B": 3}, False),
        ({"A": 73, "B": 40}, False),
        ({"A": 73, "B": 40, "C": 3}, False),
        ({"A": 73, "B": 40, "C": 30, "D": 3}, True),
    ],
)
def test_a_large_school_has_results_that_disclose_no_other(sizes, has_comparison, tmp_path):
    analysis = analyze_schools(sizes, steps=["profiles"])
    write_output_directory(analysis, tmp_path, (), group_reports="school")
    pages = read_pages(tmp_path / "group-reports.html")
    scores = analysis.total["score"]
    assert f"Points, whole exam 73 {scores[:73].mean():.1f}" in pages[0]
    assert ["results are withheld" in page for page in pages] == [n < 5 for n in sizes.values()]
    assert ("Everyone" in pages[0]) == has_comparison
    assert ("withheld: 3 of the candidates" in pages[0]) == has_comparison


def test_files_are_split_and_a_later_run_removes_them(analysis, tmp_path, monkeypatch):
    monkeypatch.setattr(printed_files, "MAX_PRINTED_REPORTS", 100)
    write_output_directory(analysis, tmp_path, (), candidate_reports=True, group_reports="school")
    names = ["candidate-reports.html", "candidate-reports-2.html", "group-reports.html"]
    first, second, _ = (read_pages(tmp_path / name) for name in names)
    schools = [re.search(r"school: (\w+)", page)[1] for page in first + second]
    assert (len(first), len(second), schools) == (100, 46, sorted(schools))
    assert all(f'href="{name}"' in (tmp_path / "report.html").read_text() for name in names)
    write_output_directory(analysis, tmp_path, ())
    assert not list(tmp_path.glob("*-reports*"))


def test_an_unknown_attribute_is_rejected_before_anything_is_written(analysis, tmp_path):
    with pytest.raises(InputError, match="the dataset has school"):
        write_output_directory(analysis, tmp_path / "out", (), group_reports="class")
    assert not (tmp_path / "out").exists()


def test_a_rejected_item_adds_the_notice_and_a_version_label_is_printed(analysis, records):
    summary = analysis.result.summary
    sections = {
        name: section.model_copy(update={"warnings": []})
        for name, section in summary.sections.items()
    }
    summary = summary.model_copy(update={"sections": sections, "flagged_items": []})
    source = ReportSource(None, "2027-01-01", summary, analysis.exam.scheme, version_label="<v2>")
    answers = [{"section": section, "outcome": "correct"} for *_, section in ITEMS]
    record = records[1] | {"attributes": {"school": "North"}, "items": answers}
    clean = render_candidates(source, [record], {"North": 72})
    assert "&lt;v2&gt;" in clean and "release-notice" not in clean
    rejected = FlaggedItem(item_id="Art0", section="Art", verdict="reject", codes=[])
    source = replace(source, summary=summary.model_copy(update={"flagged_items": [rejected]}))
    # A publication has passed the release gate, and its readers may not see item verdicts.
    assert "release-notice" not in render_candidates(source, [record], {"North": 72})
    unpublished = replace(source, version_label=None)
    assert "Do not hand these out yet" in render_candidates(unpublished, [record], {"North": 72})
