"""The run directory, the digests that identify a job, and migrations of stored runs."""
