repository: ziming-liu/SSR
commit: ae5a86ea3d2374b5bfe94d6d58880ce6f941414c
description: >-
  Further nadir and oblique drone photos of the site of fishing_harbor, downscaled from 2x super-resolved copies. The
  same boats recur in several photos.
credit: >-
  VisDrone2019-DET (Zhu et al., Tianjin University), in the copy published by ziming-liu.
terms: No license in this copy; treat as non-commercial.
