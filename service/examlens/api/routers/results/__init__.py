"""The results of a succeeded job, under `/v1/jobs/{job_id}`."""
