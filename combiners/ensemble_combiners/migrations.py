"""How the combiners in version 1 model files become today's."""

from typing import Any

import numpy as np

from ensemble_core.kit import Migration, migrate_from


def _add_fields(combiner: str, **added: Any) -> dict[str, Migration]:
    name = f"ensemble-parts:combiner:{combiner}"
    return {name: Migration(name, lambda fields: added | fields)}


migrate_from(1, _add_fields("pool", offsets_=np.zeros(1)) | _add_fields("stacking", pool_=None))
