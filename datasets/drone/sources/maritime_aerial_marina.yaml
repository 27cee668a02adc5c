repository: mtourne/boat_detect
commit: e9742e4e2200cd0a903224c7b8d34d9908b422dc
description: >-
  One nadir aerial photo of a marina with hundreds of sailboats and motorboats in finger berths.
credit: >-
  mtourne.
terms: No license is stated for the photos.
