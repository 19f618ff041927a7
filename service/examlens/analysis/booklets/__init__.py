"""Detection of wrong booklet keys and booklet mix-ups."""
