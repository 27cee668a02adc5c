repository: tx4evercharters-web/texas-forever-charters
commit: b30054c092a5c2ab29e0ca3e747e7fea1c7fcd1a
description: >-
  Drone photos of single motorboats under way, from the website of a charter company on Lake Travis, Texas.
credit: Texas Forever Charters.
terms: None stated.
