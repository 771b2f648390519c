"""The alternative implementations that semgen is compared with."""
