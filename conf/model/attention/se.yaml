# Squeeze-and-excitation (Hu et al., 2018).
_target_: timm.layers.SEModule
_partial_: true
