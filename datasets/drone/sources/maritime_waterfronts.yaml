repository: chaizwj/yolov8-tricks
commit: 628d9d25eaf4c024416eff765f6cd81232457792
description: >-
  Oblique drone photos of crane barges in Hong Kong and of a yacht at a river pontoon.
credit: >-
  VisDrone2019-DET (Zhu et al., Tianjin University), in the copy published by chaizwj.
terms: No license in this copy; treat as non-commercial.
