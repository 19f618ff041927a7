"""Presents a screening as pairs, clusters, centers and a summary.

These are derived from the stored pairs and the current exam, so that an erased examinee leaves no
id, no center name and no link between two others.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain, compress

from examlens.analysis.similarity.clusters import assign_clusters
from examlens.analysis.similarity.screen import FlaggedPair
from examlens.analysis.similarity.screening import SCREENED, WITHOUT_CENTER, Screening
from examlens.exams.exam import CHUNK_SIZE, Exam
from examlens.schemas.job_settings import SimilaritySettings
from examlens.schemas.results.similarity import (
    CentreSummary,
    SimilarCluster,
    SimilaritySummary,
    SimilarPair,
)


class SimilarityReport:
    def __init__(self, exam: Exam, settings: SimilaritySettings, screening: Screening) -> None:
        self._exam, self._settings, self._screening = exam, settings, screening
        pairs = screening.result.pairs
        examinee_indices = {examinee_index for pair in pairs for examinee_index in pair.examinees}
        centers = (
            _read_values(exam.iter_attribute(settings.within), examinee_indices)
            if settings.within
            else {}
        )
        # The ids are read last, so that a concurrent erasure also removes the pair.
        ids = _read_values(exam.iter_examinee_ids(), examinee_indices)
        pairs = [
            pair
            for pair in pairs
            if all(examinee_index in ids for examinee_index in pair.examinees)
        ]
        cluster_numbers = assign_clusters([pair.examinees for pair in pairs])
        self.pairs = [
            SimilarPair(
                examinee_ids=[ids[examinee_index] for examinee_index in pair.examinees],
                centre=centers.get(pair.examinees[0]),
                cluster=cluster_number,
                evidence=describe_evidence(pair),
                **{name: value for name, value in asdict(pair).items() if name != "examinees"},
            )
            for pair, cluster_number in zip(pairs, cluster_numbers, strict=True)
        ]
        self.clusters = _build_clusters(
            self.pairs, {name: examinee_index for examinee_index, name in ids.items()}
        )

    def summarize_centers(self) -> list[CentreSummary]:
        """Summarize each center, sorted by descending `listed_count` and then by name."""
        screened = self._screening.examinees[SCREENED]
        sizes = Counter[str | None]()
        if within := self._settings.within:
            values = chain.from_iterable(self._exam.iter_attribute(within))
            sizes.update(filter(None, compress(values, screened.tolist())))
        else:
            sizes[None] = int(screened.sum())
        clusters = defaultdict[str | None, list[SimilarCluster]](list)
        for cluster in self.clusters:
            clusters[cluster.centre].append(cluster)
        centers = (
            _summarize_center(name, size, clusters.get(name, [])) for name, size in sizes.items()
        )
        return sorted(centers, key=lambda center: (-center.listed_count, center.centre or ""))

    def summarize(self) -> SimilaritySummary:
        result, examinees = self._screening.result, self._screening.examinees
        return SimilaritySummary(
            within=self._settings.within,
            error_rate=self._settings.error_rate,
            item_count=result.item_count,
            screened_count=int(examinees[SCREENED].sum()),
            without_centre_count=int(examinees[WITHOUT_CENTER].sum()),
            screened_pair_count=result.screened_pair_count,
            pair_count=len(self.pairs),
            omitted_pair_count=result.omitted_pair_count,
            listed_count=sum(len(cluster.examinee_ids) for cluster in self.clusters),
            cluster_count=len(self.clusters),
            warnings=list(self._iter_warnings()),
        )

    def _iter_warnings(self) -> Iterator[str]:
        result = self._screening.result
        if not result.screened_pair_count:
            yield "No pair could be screened, so the empty list clears nobody."
        if count := int(self._screening.examinees[WITHOUT_CENTER].sum()):
            yield (
                f"Examinees who have no value for '{self._settings.within}', and were compared "
                f"with nobody: {count:,}. Give each one in a revision, and run the job again."
            )
        if result.omitted_pair_count:
            yield (
                "Less significant pairs for which the list had no room: at least "
                f"{result.omitted_pair_count:,}. Clusters and centres count only the listed ones."
            )


def describe_evidence(pair: FlaggedPair) -> str:
    return (
        f"They gave the same answer to {pair.identical_count} of the {pair.compared_count} items "
        f"that both answered, and the same wrong answer to {pair.identical_wrong_count}. Of two "
        f"examinees of their abilities who worked alone, {pair.expected_identical:.1f} and "
        f"{pair.expected_identical_wrong:.1f} would be expected. This is a reason to look, and not "
        "proof: it does not say why the answers are alike, or who may have copied from whom."
    )


def _read_values(
    chunks: Iterable[Sequence[str | None]], examinee_indices: Collection[int]
) -> dict[int, str]:
    """Read the non-empty values at `examinee_indices`, stopping at the last chunk needed."""
    rows = defaultdict[int, list[int]](list)
    for examinee_index in examinee_indices:
        rows[examinee_index // CHUNK_SIZE].append(examinee_index % CHUNK_SIZE)
    return {
        chunk_index * CHUNK_SIZE + row: text
        for chunk_index, chunk in zip(range(max(rows, default=-1) + 1), chunks, strict=False)
        for row in rows.get(chunk_index, ())
        if (text := chunk[row])
    }


def _build_clusters(
    pairs: Iterable[SimilarPair], examinee_indices: dict[str, int]
) -> list[SimilarCluster]:
    """Group `pairs`, most significant first, by cluster. `examinee_indices` is keyed by id."""
    by_cluster = defaultdict[int, list[SimilarPair]](list)
    for pair in pairs:
        by_cluster[pair.cluster].append(pair)
    return [
        SimilarCluster(
            cluster=cluster_number,
            centre=cluster_pairs[0].centre,
            examinee_ids=sorted(
                {examinee_id for pair in cluster_pairs for examinee_id in pair.examinee_ids},
                key=lambda member: examinee_indices[member],
            ),
            pair_count=len(cluster_pairs),
            adjusted_p_value=cluster_pairs[0].adjusted_p_value,
        )
        for cluster_number, cluster_pairs in by_cluster.items()
    ]


def _summarize_center(
    name: str | None, screened_count: int, clusters: list[SimilarCluster]
) -> CentreSummary:
    sizes = [len(cluster.examinee_ids) for cluster in clusters]
    return CentreSummary(
        centre=name,
        screened_count=screened_count,
        listed_count=sum(sizes),
        pair_count=sum(cluster.pair_count for cluster in clusters),
        cluster_count=len(clusters),
        largest_cluster=max(sizes, default=0),
    )
