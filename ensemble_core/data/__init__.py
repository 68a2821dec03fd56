"""Users' tables and targets: checked, encoded, binned and cut into shards."""
