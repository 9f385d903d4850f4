"""The chapters and figures that a report gains when a run trains on the study's corpus."""
