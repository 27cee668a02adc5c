repository: inovafani/boattimeyachtcharters-redesign
commit: 81d318b455534b13bcbebbe8abf40481964b4b02
description: >-
  One drone photo of an anchored motor yacht, from the website of a charter company.
credit: Boattime Yacht Charters website, published by inovafani.
terms: None stated.
