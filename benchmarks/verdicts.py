"""True and false positive rates of the item flags, against the classical rule of thumb."""

import numpy as np

from benchmarks.harness import print_table
from tests.support.exams import ROOT, get_flag_codes, run_analysis
from tests.support.simulation.faulty_exams import INJECTED_FLAGS, KINDS, simulate_faulty_exam
from tests.support.simulation.verdict_exams import (
    REAL_CHOICES,
    SIMULATIONS,
    count_verdicts,
    is_flagged_classically,
)

# The rules' constants were fitted on these exams, with other seeds. The rest are held out.
TUNING_EXAMS = [
    "sat12",
    "enem2019_ch",
    "medical_admission",
    "guessing",
    "tempting distractors",
    "true/false with blanks",
]
EXAMS = {30: 100, 120: 50, 500: 60, 1500: 25, 8000: 15, 200_000: 3}  # by number of examinees
MISKEYS = {"named": "named", "accused": "accused", "reject": "`reject`", "ok": "`ok`"}
SOUND = {"ok": "`ok`", "accused": "accused", "reject": "`reject`"}


def measure_miskey_detection():
    print_row = print_table(
        "Planted miskeys",
        "Exam",
        "Examinees",
        *(f"Miskeys {title}" for title in MISKEYS.values()),
        *(f"Sound {title}" for title in SOUND.values()),
        "Usual rule: miskeys, sound",
    )

    def report(name, examinee_count, results):
        miskeys, sound = (
            {key: np.mean([entry.get(key, 0) for entry in side]) for key in (*MISKEYS, "usual")}
            for side in zip(*results, strict=True)
        )
        print_row(
            name,
            f"{examinee_count:,}",
            *(f"{miskeys[key]:.0%}" for key in MISKEYS),
            f"{sound['ok']:.0%}",
            f"{sound['accused']:.1%}",
            f"{sound['reject']:.2%}",
            f"{miskeys['usual']:.0%}, {sound['usual']:.0%}",
        )

    names = [*(REAL_CHOICES if (ROOT.parent / "shared/data").exists() else ()), *SIMULATIONS]
    for examinee_count, exams in EXAMS.items():
        results = {}
        for name in names:
            if counts := count_verdicts(name, examinee_count, exams, np.random.default_rng(1)):
                results[name] = counts
                report(name, examinee_count, [counts])
        report(
            "**Tuning**",
            examinee_count,
            [entry for name, entry in results.items() if name in TUNING_EXAMS],
        )
        report(
            "**Held out**",
            examinee_count,
            [entry for name, entry in results.items() if name not in TUNING_EXAMS],
        )


def measure_fault_detection():
    codes = INJECTED_FLAGS[1:]
    print_row = print_table(
        "Other faults",
        "Examinees",
        "Rule",
        *(f"`{entry}`" for entry in codes),
        "Sound items flagged",
    )
    for examinee_count, exams in {200: 100, 2000: 100, 200_000: 3}.items():
        rng, flag_rows, classical = np.random.default_rng(1), [], []
        for kind in KINDS * exams:
            analysis = run_analysis(simulate_faulty_exam(kind, examinee_count, rng))
            flags = get_flag_codes(analysis)
            results = [
                code in item_flags for code, item_flags in zip(INJECTED_FLAGS, flags, strict=False)
            ]
            flag_rows.append([*results, *map(bool, flags[len(INJECTED_FLAGS) :])])
            classical.append([is_flagged_classically(item) for item in analysis.result.items])
        for rule, flagged in (("examlens", flag_rows), ("usual", classical)):
            injected, sound = np.split(np.mean(flagged, axis=0), [len(INJECTED_FLAGS)])
            cells = (f"{proportion:.0%}" for proportion in injected[1:])
            print_row(f"{examinee_count:,}", rule, *cells, f"{sound.mean():.1%}")


def main():
    measure_miskey_detection()
    measure_fault_detection()
