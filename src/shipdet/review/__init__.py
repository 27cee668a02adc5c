"""The review page: a local web application in which a register is checked, corrected and reported."""
