repository: tengsevilla/next-cairnsboatyard
commit: 32658c3348a09c8eeb43bcd69c4c7a5d9e722d6a
description: >-
  A nadir and a low drone photo of a boatyard in Cairns, Australia, with catamarans and sailboats ashore.
credit: Cairns boatyard website, published by tengsevilla.
terms: None stated.
