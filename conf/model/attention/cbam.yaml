# The convolutional block attention module (Woo et al., 2018).
_target_: timm.layers.cbam.CbamModule
_partial_: true
