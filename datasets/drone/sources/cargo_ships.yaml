repository: NZII/ShipDataset
commit: a9ba393d27b675bd0bef68133a33a5a2b1834d91
description: Every 75th frame of one drone flight over cargo ships on turbid water.
credit: ShipDataset, NZII.
terms: None stated.
