import numpy as np

from tests.support.exams import read_exam, run_analysis
from tests.support.simulation.verdict_exams import simulate_guessing


def test_two_perfect_sheets_under_the_wrong_booklet_are_mixups_and_not_a_pair():
    rng = np.random.default_rng(0)
    simulated = simulate_guessing(600, rng)
    simulated.marks[:, [0, 2]] = np.array(simulated.keys)[:, None]
    orders = {"X": np.arange(len(simulated.keys)), "Y": rng.permutation(len(simulated.keys))}
    true_booklets = ["XY"[n % 2] for n in range(600)]
    recorded = ["Y" if n in (0, 2) else name for n, name in enumerate(true_booklets)]
    exam = read_exam(
        "id,booklet,answers\n"
        + "".join(
            f"{n},{recorded[n]},{''.join(simulated.marks[orders[true_booklets[n]], n])}\n"
            for n in range(600)
        ),
        "item_id,key\n" + "".join(f"q{n},{key}\n" for n, key in enumerate(simulated.keys)),
        "booklet,position,item_id\n"
        + "".join(
            f"{name},{position + 1},q{item}\n"
            for name, order in orders.items()
            for position, item in enumerate(order)
        ),
        layout="string",
    )
    analysis = run_analysis(exam, steps=["profiles"], similarity={})
    assert {mixup.examinee_id for mixup in analysis.result.summary.booklet_mixups} == {"0", "2"}
    assert not analysis.similarity.pairs
