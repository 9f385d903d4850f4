"""The probes that read the test sets of the study's corpus."""
