"""The example requests in the OpenAPI document.

Swagger UI prefills its forms with them, so none may change a real exam's scoring if it is sent
unedited. A test sends each of them from Swagger UI.
"""

_SHEETS = ["ACBD", "ACB.", "AC.A", "BCBD", "A..D", "BABA", "ACAD", "C.B."]
EXAM = {
    "items": [{"item_id": f"q{n + 1}", "key": key} for n, key in enumerate("ACBD")],
    "examinees": [
        {"examinee_id": f"{number:03}", "answers": {f"q{n + 1}": m for n, m in enumerate(sheet)}}
        for number, sheet in enumerate(_SHEETS, start=1)
    ],
    "options": {"name": "Algebra quiz"},
}
REVISION = {
    "reason": "Appeal upheld: both answers can be defended.",
    "changes": [{"item_id": "q1", "key": "A|B"}, {"item_id": "q4", "annulled": True}],
    "cut_scores": [2],
}
DATASET_ID = "ds_0665f1c0a8e4b27c41d9e0a3"
JOBS = [  # Swagger's form starts with the first
    {"dataset_id": DATASET_ID},
    {
        "dataset_id": DATASET_ID,
        "model": "2pl",
        "scale": {"slope": 100, "intercept": 500, "decimals": 0},
        "cut_scores": [450],
    },
]
CALIBRATION = {
    "sections": {
        "all": {
            "model": "3pl",
            "items": [
                {"item_id": "q1", "key": "A", "proficiency": {"a": 2.22, "b": 1.11, "c": 0.14}},
                {"item_id": "q2", "key": "C", "proficiency": {"a": 1.35, "b": -0.4, "c": 0.2}},
            ],
            "grid": {"points": 40, "low": -4, "high": 4},
            "scale": {"slope": 112.31, "intercept": 501.489, "decimals": 1},
        }
    }
}
SCORING = {"examinees": [{"examinee_id": "007", "answers": {"q1": "A", "q2": "B"}}]}
STANDARD = {
    "name": "example",
    "method": "angoff",
    "ratings": {"Ada": {"q1": 0.4, "q2": 0.7}, "Ben": {"q1": 0.3, "q2": 0.6}},
}
FORM = {"item_ids": ["q1", "q2"]}
ASSEMBLY = {"item_count": 1, "maximize_at": [0], "time_limit_seconds": 1}
JOB_ID = "job_0665f1c0a8e4b27c41d9e0a3"
PUBLICATION = {"job_id": JOB_ID, "reason": "Approved by the board."}
AMENDMENT = {"job_id": JOB_ID, "reason": "Appeal upheld.", "no_detriment": True}
