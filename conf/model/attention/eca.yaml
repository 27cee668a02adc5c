# Efficient channel attention (Wang et al., 2020).
_target_: timm.layers.EcaModule
_partial_: true
