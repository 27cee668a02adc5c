# Coordinate attention (Hou et al., 2021).
_target_: timm.layers.coord_attn.CoordAttn
_partial_: true
