repository: capriyachtcharter/capri-yacht-charter
commit: 15c8ddc619c0b8d6685bd4a55819b59aeedb641c
description: >-
  Low drone photos of motor yachts off Capri, from the website of a charter company.
credit: Capri Yacht Charter.
terms: None stated.
