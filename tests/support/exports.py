"""One small exam, written in each platform's export format."""

import csv
import io
import zipfile
from xml.sax.saxutils import escape

KEYS, MAXIMA = ["Köln", "Ζεύς", None], [1, 1, 2]
# By id: each answer with its points, or None for someone who did not finish.
SHEETS = {
    "11": [("Köln", 1), ("Ζεύς", 1), ("Ein Aufsatz, länger", 1.5)],
    "12": [("Bonn", 0), ("", 0), ("Noch einer", 2)],
    "13": [("Köln", 1), ("Ἥρα", 0), ("Kurz", 0.5)],
    "14": None,
}
NAME = "Müller-Łęcka"


def to_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def sum_points(sheet):
    return sum(points for _, points in sheet)


def format_decimal_comma(number):
    return f"{number:.2f}".replace(".", ",")


def write_moodle(sheets, maxima=MAXIMA):
    """Write a grades report in German, with decimal commas."""
    header = [
        "Nachname",
        "Vorname",
        "E-Mail-Adresse",
        "Status",
        f"Bewertung/{format_decimal_comma(sum(maxima))}",
    ]
    rows = [
        [
            *header,
            *(f"F {n} /{format_decimal_comma(maximum)}" for n, maximum in enumerate(maxima, 1)),
        ]
    ]
    for examinee_id, sheet in sheets.items():
        marks = [
            format_decimal_comma(points) if text else "-"
            for text, points in sheet or [("", 0)] * len(maxima)
        ]
        state = (
            ["Beendet", format_decimal_comma(sum_points(sheet))]
            if sheet
            else ["In Bearbeitung", "-"]
        )
        rows.append([NAME, "Jo", f"{examinee_id}@example.com", *state, *marks])
    return to_csv([*rows, ["Gesamtdurchschnitt", "", "", "", *["0,67"] * (len(maxima) + 1)]])


def write_moodle_report(columns, *rows):
    details = [["Last name", "First name", "Email address", "State"]]
    details += [["A", "B", f"{n}@example.com", "Finished"] for n in range(len(rows))]
    return to_csv(
        detail_cells + row.split(",")
        for detail_cells, row in zip(details, [columns, *rows], strict=True)
    )


def write_canvas(sheets, maxima=MAXIMA):
    questions = [
        cell
        for n, maximum in enumerate(maxima)
        for cell in (f"{n + 101}: Où, {n}?", float(maximum))
    ]
    details = ["nom", "identifiant", "section", "section_id", "soumis", "tentative"]
    rows = [[*details, *questions, "n corrects", "n incorrects", "note"]]
    for examinee_id, sheet in sheets.items():
        cells = [cell for answer in sheet or [("", "")] * len(maxima) for cell in answer]
        rows.append(
            [
                NAME,
                examinee_id,
                "S1",
                1,
                "2026-01-01",
                1,
                *cells,
                0,
                0,
                sum_points(sheet) if sheet else "",
            ]
        )
    return to_csv(rows)


def write_google_forms(sheets, maxima=MAXIMA):
    titles = ["Dein Name", *(f"Frage {n}?" for n in range(len(maxima)))]
    columns = [title + end for title in titles for end in ("", " [Punktzahl]", " [Feedback]")]
    rows = [["Zeitstempel", "Nutzername", "Gesamtpunktzahl", *columns]]
    for examinee_id, sheet in sheets.items():
        cells = [
            cell
            for (text, points), maximum in zip(sheet or [], maxima, strict=False)
            for cell in (text, f"{points:.2f} / {maximum}", "")
        ]
        score = f"{sum_points(sheet or []):.2f} / {sum(maxima)}"
        rows.append(
            [
                "2026/03/26",
                f"{examinee_id}@example.com",
                score,
                NAME,
                "-- / 0",
                "",
                *(cells or [""] * 3 * len(maxima)),
            ]
        )
    return to_csv(rows)


def write_zipgrade(sheets, maxima=MAXIMA):
    """Write full marks as the key (A in version 1, B in 2), and other marks as other letters."""
    columns = [
        f"{name}{n + 1}" for n in range(len(maxima)) for name in ("Stu", "PriKey", "Points", "Mark")
    ]
    rows = [
        ["QuizName", "FirstName", "LastName", "StudentID", "Earned Points", "Key Version", *columns]
    ]
    for examinee_id, sheet in sheets.items():
        key, cells = "AB"[int(examinee_id) % 2], []
        for (text, points), maximum in zip(sheet or [("", "")] * len(maxima), maxima, strict=True):
            letter = key if points == maximum else {0: "C", 0.5: "D", 1.5: "E"}.get(points)
            cells += [letter if text else "", key, points, "X"]
        rows.append(
            [
                "Prüfung",
                "Jo",
                NAME,
                examinee_id,
                sum_points(sheet or []),
                int(examinee_id) % 2 + 1,
                *cells,
            ]
        )
    return to_csv(rows)


def write_qti_document(examinee_id, sheet, version="v2p1", day=1):
    def format_outcome(name, value):
        return f'<outcomeVariable identifier="{name}"><value>{value}</value></outcomeVariable>'

    timestamp, items = f'datestamp="2026-01-0{day}T10:00:00"', ""
    for n, (text, points) in enumerate(sheet or [("", 0)] * 3):
        correct_xml = (
            f"<correctResponse><value>{KEYS[n]}</value></correctResponse>" if KEYS[n] else ""
        )
        response_xml = f"<value>{escape(text)}</value>" if text else ""
        items += (
            f'<itemResult identifier="i{n}" {timestamp} '
            f'sessionStatus="{"final" if sheet else "pendingSubmission"}">'
            '<responseVariable identifier="duration"><candidateResponse><value>9</value>'
            "</candidateResponse></responseVariable>"
            f'<responseVariable identifier="RESPONSE">{correct_xml}<candidateResponse>'
            f"{response_xml}</candidateResponse></responseVariable>"
            f"{format_outcome('SCORE', points)}{format_outcome('MAXSCORE', MAXIMA[n])}</itemResult>"
        )
    return (
        f'<assessmentResult xmlns="http://www.imsglobal.org/xsd/imsqti_result_{version}">'
        f'<context sourcedId="{examinee_id}"/><testResult identifier="t" {timestamp}>'
        f"{format_outcome('SCORE', sum_points(sheet or []))}</testResult>{items}</assessmentResult>"
    )


def zip_documents(documents):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("imsmanifest.xml", "<manifest/>")
        for number, document in enumerate(documents):
            archive.writestr(f"results/{number}.xml", document)
    return content.getvalue()


def write_qti(sheets):
    return zip_documents(
        write_qti_document(examinee_id, sheet, ("v2p1", "v3p0")[int(examinee_id) % 2])
        for examinee_id, sheet in sheets.items()
    )


TABULAR = {
    "moodle": write_moodle,
    "canvas": write_canvas,
    "google_forms": write_google_forms,
    "zipgrade": write_zipgrade,
}
