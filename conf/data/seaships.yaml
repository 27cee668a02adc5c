defaults:
  - folder
  - _self_

name: seaships
format: voc
fractions: [0.6, 0.2, 0.2]
source:
  class_names: [ore carrier, bulk cargo carrier, general cargo ship, container ship, fishing boat, passenger ship]
  advice: >-
    SeaShips(7000) is linked from https://github.com/jiaming-wang/SeaShips.
    Its directory holds Annotations and JPEGImages.
