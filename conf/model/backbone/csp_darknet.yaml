_target_: shipdet.models.backbones.darknet.CspDarknet
width: 56  # s: 32, m: 48, l: 64
depths: [3, 6, 9, 3]  # s: a third of these, m: two thirds
