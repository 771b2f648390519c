"""MLflow tracking, registered models, the local model cache, and model resolution."""
