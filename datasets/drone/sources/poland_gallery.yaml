repository: alicjazurko/Drone-photos-gallery
commit: 8ae47c3ef42b807e3436ba385f5085bf7545156d
description: >-
  One photographer's drone photos of lakes, birds, bridges, roads and buildings in Poland, a few with pedal boats or
  sailboats. They count as one site.
credit: alicjazurko.
terms: None stated.
