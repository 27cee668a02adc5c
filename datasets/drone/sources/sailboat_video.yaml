repository: CamSouza13/32-north-expeditions
commit: 2a439734acb8cef02b5a610d84d39abce63854a1
description: >-
  Two frames of a low drone video of a sailboat under power.
credit: CamSouza13. The origin of the video is not stated.
terms: None stated.
