repository: kocsismhly/MCoE-boat-detection
commit: bb4ab3dfdecf4c550f528f37045911712dd6175f
description: 'Pixabay photos from the Kaggle set "Boat types recognition": kayaks, ferries, sailboats and gondolas
  at many sites, mostly from the shore and about a quarter from above. Axis-aligned boxes include masts and sails
  and omit some vessels.'
credit: Pixabay photographers; boxes by kocsismhly.
terms: GPL-3.0 repository; the photos come from Pixabay.
