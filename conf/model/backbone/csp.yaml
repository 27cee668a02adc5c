_target_: shipdet.models.backbones.csp.CspBackbone
