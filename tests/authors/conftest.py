from support.plugins import clean_registry, install  # noqa: F401
