"""The model file: a zip of JSON and arrays that is loaded without running code from it."""
