repository: Irikos/rip_currents
commit: d8f85f29f286a932048e5692e60e00708838f51b
description: >-
  Boatless drone frames of surf on one beach, from videos DJI_0092 to DJI_0095. Other videos of the repository appear
  to show the same coast.
credit: Dumitriu et al., 2023.
terms: None stated.
