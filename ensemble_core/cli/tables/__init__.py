"""Table files. Reading goes `rows` -> `header` -> `files`, which asks `cells` what text means."""
