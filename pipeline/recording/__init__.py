"""Lossless recordings of one output, in MCAP."""
