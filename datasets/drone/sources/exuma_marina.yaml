repository: Ujjwal-9027/exuma-yacht-club
commit: a05dca53f1ccc874d52a2960d7048d03f91b27df
description: >-
  Oblique and low drone photos of a marina and an anchorage in Exuma, the Bahamas.
credit: Exuma Yacht Club website, published by Ujjwal-9027.
terms: None stated.
