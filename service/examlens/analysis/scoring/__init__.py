"""From answers to each examinee's scores."""
