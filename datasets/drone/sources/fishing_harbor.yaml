repository: ziming-liu/SSR
commit: ae5a86ea3d2374b5bfe94d6d58880ce6f941414c
description: >-
  Nadir and oblique drone photos of one fishing harbor, by day and at dusk, with small boats moored hull to hull and
  boatless views of roofs, seawall and water. The files are 2x super-resolved copies of VisDrone sequence 9999939,
  model-labelled at 1400x788; the same boats recur in several photos, so the site belongs to one split.
credit: VisDrone2019-DET (Zhu et al., Tianjin University), in the copy published by ziming-liu.
terms: None stated in this copy; treat the images as non-commercial.
