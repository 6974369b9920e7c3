"""The data sets that only the configs of RETURNN name."""
