repository: arooshazuha/top-fun-charters
commit: 41ee2f4246d58fde2eaff260e46f70881783a07d
description: >-
  Close drone photos of motor yachts, from the website of a charter company on Anna Maria Island, Florida.
credit: Top Fun Charters website, published by arooshazuha.
terms: None stated.
