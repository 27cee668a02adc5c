"""Tables, statistics and figures computed from run directories, data sets and surveys."""
