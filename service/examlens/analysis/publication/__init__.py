"""Official results: the protection of published scores, and the comparison of versions."""
