// The score columns that release rules can reference, with their labels.

const FIELD_LABELS = {
  score: "points",
  scale_score: "scale score",
  proficiency: "proficiency",
  percentile: "percentile",
  correct: "correct answers",
  wrong: "wrong answers",
  blank: "blanks",
};
const EXAM_COLUMNS = [
  ["score", "Total points"],
  ["percentile", "Percentile"],
  ["correct", "Correct answers"],
  ["wrong", "Wrong answers"],
  ["blank", "Blanks"],
];

/** Returns pairs of a column name and its label. */
export function listColumns(dataset, { compositeNames = [], hasScale = true } = {}) {
  const fields = Object.keys(FIELD_LABELS).filter((field) => hasScale || field !== "scale_score");
  const sectionColumns = dataset.sections.flatMap((section) => {
    const prefix = section === "all" && dataset.sections.length === 1 ? "Whole exam" : section;
    return fields.map((field) => [`${section}_${field}`, `${prefix}: ${FIELD_LABELS[field]}`]);
  });
  const topics = new Set(dataset.items.flatMap((item) => (item.pretest ? [] : item.topics)));
  return [
    EXAM_COLUMNS[0],
    ...compositeNames.map((name) => [name, `${name} (composite)`]),
    ...sectionColumns,
    ...[...topics].map((topic) => [`topic_${topic}`, `Topic ${topic}: points`]),
    ...EXAM_COLUMNS.slice(1),
  ];
}

/** Returns a function from a column name to its label. A composite keeps its name. */
export function createColumnFormatter(dataset) {
  const labels = new Map(listColumns(dataset));
  return (column) => labels.get(column) ?? column;
}
