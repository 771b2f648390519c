"""Converts the files of public benchmarks to a clicks table and an items table."""
