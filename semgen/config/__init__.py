from semgen.config.loading import load_config
from semgen.config.schema import Config

__all__ = ["Config", "load_config"]
