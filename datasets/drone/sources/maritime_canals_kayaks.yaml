repository: kocsismhly/MCoE-boat-detection
commit: bb4ab3dfdecf4c550f528f37045911712dd6175f
description: >-
  Pixabay photos with several vessels each, mostly from bridges and banks. They show canal traffic in Venice, and
  kayaks, regattas, marinas and ships at other sites.
credit: >-
  Pixabay photographers, in the copy published by kocsismhly.
terms: GPL-3.0 repository; the photos come from Pixabay.
