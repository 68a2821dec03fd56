"""Times this library beside its peers. Run `python tests/benchmarks --help`."""
