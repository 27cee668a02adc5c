"""Camera parameters, user-supplied scale and their uncertainties."""
