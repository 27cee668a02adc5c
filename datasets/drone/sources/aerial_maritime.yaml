repository: nakabeppu/ssd_pytorch-lightning
commit: 8b0d9798b2ff3ea7b647ede8ccde5829503d5cd6
description: >-
  Tiles of 800x600 pixels from nadir Mavic Air 2 photos of one lake, with motorboats, jet skis, docks, cars and roofs.
  Covered boat lifts are ignored regions, and some vessels recur in several tiles.
credit: Aerial Maritime (Jacob Solawetz, Roboflow), in the copy published by nakabeppu.
terms: MIT.
