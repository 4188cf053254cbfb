"""Stage 5: scores, calibration and the audit of labels."""
