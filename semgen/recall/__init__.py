"""Decodes histories into candidate lists, in batches on Spark's executors."""
