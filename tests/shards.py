"""Clips as Parquet and tars, laid out as the `datasets` and `webdataset` libraries write them."""

import io
import json
import tarfile


def write_parquet(path, rows, features=None, rows_a_group=100):
    import pyarrow
    from pyarrow import parquet

    described = json.dumps({"info": {"features": features or {"audio": {"_type": "Audio"}}}})
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata({"huggingface": described})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, row_group_size=rows_a_group)
    return path


def write_tar(path, members):
    """From (name, bytes or anything that JSON holds) pairs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 1.5  # a fraction adds a PAX header
            tar.addfile(member, io.BytesIO(data))
    return path
