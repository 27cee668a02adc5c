repository: Donkeys-United/CV-S-emulation
commit: 1a85d39811291c94d0fbd91e93c5c237657e1b9c
description: 'Kaggle "Ships in Google Earth", un-augmented validation and test images of a Roboflow export: isolated
  yachts, tugs and cargo ships from above, with axis-aligned boxes. Not derived from DOTA or HRSC2016.'
credit: Tom Luther (Kaggle); Google Earth imagery; Roboflow export by robin-public.
terms: CC BY 4.0, as the export states.
