repository: tonin-alessandra/BoatDetector-CVFinalProject
commit: 5b3ba914d935af875fba2dceaa327eb8fd150aa5
description: >-
  Frames from elevated traffic cameras on the canals of Venice, with water taxis, water buses, workboats and moored
  boats in front of buildings and sun glint.
credit: >-
  ARGOS / MarDCT (Bloisi et al., Sapienza University of Rome), judging by the frames, in the copy published by tonin-
  alessandra.
terms: No license is stated for the photos.
