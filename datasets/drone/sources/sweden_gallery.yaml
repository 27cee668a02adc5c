repository: martinbonnevier/drone-photography
commit: adc727b6649978f6ba8c93df3a9b95cabe1f8814
description: >-
  One photographer's color-graded drone photos of a marina, a pier, open water, ice, skerries, roads and roofs in
  Sweden, mostly nadir. They count as one site because their locations are not recorded.
credit: martinbonnevier.
terms: None stated.
