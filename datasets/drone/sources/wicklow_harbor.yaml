repository: Maxkhrys/Boatyard-v2
commit: 6f75b034ee28a4f0e1d4be3b48a374a122dd6572
description: >-
  Drone photos of County Wicklow, Ireland, with fishing boats, moored sailboats, a cargo ship, a rowing boat and a
  kayak.
credit: The Boat Yard Sauna website, published by Maxkhrys.
terms: None stated.
