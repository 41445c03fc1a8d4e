"""Train a model while a writer moves on, and later get back the very rows that it saw.

    python examples/train.py /tmp/training
    rowline upstream /tmp/training/model.json --state /tmp/training

This needs rowline and deltalake. The lineage goes to a store in that folder.
"""

import argparse
import json
import statistics
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import rowline


def load(folder: Path, orders: list[int], spend: list[float]) -> None:
    with rowline.run("load_features", sink=f"sqlite:{folder}/store.db", state=folder) as run:
        run.write(folder / "features")
        rows = pa.table({"orders": orders, "spend": spend})
        write_deltalake(
            folder / "features", rows, mode="overwrite", commit_properties=run.stamp.deltalake
        )


def fit(rows: pa.Table) -> dict[str, float]:
    line = statistics.linear_regression(rows["orders"].to_pylist(), rows["spend"].to_pylist())
    return line._asdict()


def main(folder: Path) -> None:
    features, model = folder / "features", folder / "model.json"
    load(folder, [1, 2, 3], [5.0, 5.0, 6.0])
    load(folder, [1, 2, 3, 4], [12.0, 22.0, 32.0, 42.0])

    with rowline.run("train", sink=f"sqlite:{folder}/store.db", state=folder) as run:
        version = run.read(features)
        # Stands for another job, which replaces the rows in mid-training.
        write_deltalake(
            features, pa.table({"orders": [1, 2], "spend": [9.0, 1.0]}), mode="overwrite"
        )
        rows = DeltaTable(features, version=version).to_pyarrow_table(engine="datafusion")
        model.write_text(json.dumps(fit(rows)))
        run.write_model(model)

    # Months later, with nothing but the model's path:
    with rowline.Store(folder / "store.db") as store:
        [edge] = store.upstream(str(model), depth=1)
    again = DeltaTable(edge.source.name, version=int(edge.source_version)).to_pyarrow_table(
        engine="datafusion"
    )
    print(f"{model.name} was trained on version {edge.source_version} of {edge.source.name}")
    print(f"the table is now at version {DeltaTable(features).version()}")
    print(f"reloaded {json.dumps(again.to_pydict())}")
    print(f"the same model again: {fit(again) == json.loads(model.read_text())}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder.absolute())
