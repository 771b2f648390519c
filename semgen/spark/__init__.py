"""The Spark session and its settings, column names, Arrow conversion and the torch UDF runner."""
