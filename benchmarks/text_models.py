"""Compares text models by how often a text's nearest neighbours share its category.

The texts are the titles of an items table, and Unicode CLDR's names of the food, animal and object
emoji in 16 languages (Debian's packages unicode-cldr-core and unicode-data).
"""

import argparse
import json
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import torch
from sklearn.neighbors import NearestNeighbors

from semgen.tokenize.text import load_text_model

LANGUAGES = "en de es fr pt tr ru ar hi bn ta th vi zh ja ko"
EMOJI_GROUPS = ("Animals & Nature", "Food & Drink", "Objects")
NEIGHBOUR_COUNT = 5
TITLE_COUNT = 1500


def read_emoji_names(unicode_directory: Path) -> pd.DataFrame:
    """Return a column of names for each language, indexed by the emoji's subgroup."""
    subgroups, headings = {}, {}
    for line in (unicode_directory / "emoji/emoji-test.txt").read_text().splitlines():
        key, _, value = line.partition(": ")
        if key in ("# group", "# subgroup"):
            headings[key] = value
        elif "; fully-qualified" in line and headings["# group"] in EMOJI_GROUPS:
            subgroups[chr(int(line.split()[0], 16))] = headings["# subgroup"]
    names = {}
    for language in LANGUAGES.split():
        tree = ElementTree.parse(unicode_directory / f"cldr/common/annotations/{language}.xml")
        names[language] = {node.get("cp"): node.text for node in tree.iterfind(".//*[@type='tts']")}
    return pd.DataFrame(names).reindex(list(subgroups)).dropna().rename(index=subgroups)


def compute_precision(vectors: np.ndarray, categories: pd.Index) -> float:
    """Return the share of each vector's nearest neighbours that are in its category."""
    neighbours = NearestNeighbors(n_neighbors=NEIGHBOUR_COUNT).fit(vectors).kneighbors()[1]
    labels = categories.to_numpy()
    return round(float((labels[neighbours] == labels[:, None]).mean()), 3)


def measure_model(source: str, titles: pd.Series, names: pd.DataFrame) -> dict[str, object]:
    """Measure the model `source` on `titles` and `names`, both indexed by category."""
    model = load_text_model(source)
    vectors = {
        language: model.encode(list(texts), normalize_embeddings=True)
        for language, texts in names.items()
    }
    precisions = {key: compute_precision(value, names.index) for key, value in vectors.items()}
    rows = np.arange(len(names))
    mixed_vectors = np.stack(list(vectors.values()))[rows % len(vectors), rows]
    started = time.process_time()
    title_vectors = model.encode(list(titles), normalize_embeddings=True)
    seconds = time.process_time() - started
    return {
        "model": source,
        "titles": compute_precision(title_vectors, titles.index),
        "mean_language": round(float(np.mean(list(precisions.values()))), 3),
        "worst_language": min(precisions.values()),
        "mixed_languages": compute_precision(mixed_vectors, names.index),
        "titles_per_cpu_second": round(len(titles) / seconds),
        "megabytes": round(sum(weights.nbytes for weights in model.parameters()) / 1e6),
        "languages": precisions,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path, help="Parquet with the columns title and subcategory")
    parser.add_argument("models", nargs="+", help="hub names or directories")
    parser.add_argument("--unicode", type=Path, default=Path("/usr/share/unicode"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    items = pd.read_parquet(arguments.items, columns=["title", "subcategory"]).dropna()
    titles = items.sample(TITLE_COUNT, random_state=0).set_index("subcategory").title
    names = read_emoji_names(arguments.unicode)
    print(f"{len(names)} names in {names.index.nunique()} categories")
    for source in arguments.models:
        print(json.dumps(measure_model(source, titles, names)), flush=True)


if __name__ == "__main__":
    main()
