"""Decodes a saved workload with release 0.1.0, once for each line of input. It runs under 0.1.0.

The built-in backbones are untrained. That favours 0.1.0: trained beams reach wider nodes.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from semgen.core.backbone import AUTOREGRESSIVE, MASKED, ItemFeatures
from semgen.core.decoder import Decoder
from semgen.core.encoder import Architecture
from semgen.core.model_files import BUILT_IN

from semgen.core.catalog import Catalog, Pool
from semgen.core.pcp import SearchSettings
from semgen.core.ragged import Ragged
from semgen.core.regen import RegenSettings
from semgen.core.search import Requests


def main() -> None:
    directory, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    torch.set_num_threads(options["threads"])
    catalog = Catalog.load(directory / "catalog.safetensors")
    sids, users = catalog.features.sids, np.load(directory / "users.npz")
    catalog = replace(catalog, features=ItemFeatures(sids, catalog.features.slots * 0))
    is_regen = options["decoder"] == "regen"
    if external := options["external"]:
        from semgen.adapters.given import Given
        from semgen.config.model import GivenModel

        backbone = Given.read(Path(external["source"]), GivenModel(**external), sids.long())
    else:
        architecture = Architecture(tuple((sids.long().amax(0) + 1).tolist()), 0)
        backbone = BUILT_IN[MASKED if is_regen else AUTOREGRESSIVE](architecture).eval()
    settings = (RegenSettings if is_regen else SearchSettings)(**options["settings"])
    decoder = Decoder(backbone, catalog, {"main": Pool(settings, log_ratio=options["log_ratio"])})
    history = Ragged(torch.from_numpy(users["values"]), torch.from_numpy(users["offsets"]))
    requests = Requests(history, history, {"main": torch.from_numpy(users["alpha"])})
    for _ in sys.stdin:
        print(len(decoder(requests)["main"].users), flush=True)


if __name__ == "__main__":
    main()
