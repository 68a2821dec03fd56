"""Conformance checks for authors of parts. `ensemble check NAME` runs the same ones.

```python
from ensemble_core.testing import parametrize_checks

@parametrize_checks("soft")
def test_it_conforms(check):
    check()
```
"""

from ensemble_core.testing.suite import Check, checks_for, parametrize_checks

__all__ = ["Check", "checks_for", "parametrize_checks"]
