"""PCP: popularity-calibrated beam search, from the first code to the last."""
