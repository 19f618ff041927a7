"""Results aggregated by an examinee attribute."""
