# SimAM (Yang et al., 2021).
_target_: shipdet.models.blocks.simam.SimAM
_partial_: true
