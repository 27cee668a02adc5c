# @package model
# The model's own neck, as it is.
