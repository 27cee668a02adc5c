# @package model
# Adds no attention block.
