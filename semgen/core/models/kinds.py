"""The kinds of backbone. Configs are validated against these, so this module imports no torch."""

AUTOREGRESSIVE = "autoregressive"
MASKED = "masked"
