# The `overhead` model's data, as datasets/drone/build.py writes it: every vessel is one class.
name: overhead
root: null
split: predefined
split_seed: 0
fractions: [0.8, 0.1, 0.1]
source:
  _target_: shipdet.data.sources.read_several
  root: ${data.root}
  folders: [hrsc2016, smallcraft, seaships, boats_nadir, boats_oblique, boats_low,
    background_nadir, background_oblique, background_low, harbor_nadir, harbor_oblique]
  partly_labeled: [seaships]  # its distant ships have no labels
  class_names: [ship]
  advice: It holds the directories that datasets/drone/build.py writes.
repeats:  # how often one epoch shows each image of a directory
  hrsc2016: 4
  smallcraft: 3
  seaships: 1
  boats_nadir: 3
  boats_oblique: 3
  boats_low: 1
  background_nadir: 2
  background_oblique: 1
  background_low: 1
  harbor_nadir: 16
  harbor_oblique: 16
