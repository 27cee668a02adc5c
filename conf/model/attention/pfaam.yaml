# The parameter-free average attention module (Körber, 2022).
_target_: shipdet.models.blocks.pfaam.PfAAM
_partial_: true
