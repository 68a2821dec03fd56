"""The recipes that assemble parts into ensembles."""
