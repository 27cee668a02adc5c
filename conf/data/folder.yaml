name: folder
root: null
format: null  # anylabeling, coco, cvat, dota, hrsc, labelstudio, voc or yolo; null: detected from the files
# auto: the predefined split without the training near-duplicates of test images, or else grouped.
# predefined: as it is. grouped: near-duplicates stay together. random: as in the papers.
split: auto
split_seed: 0
fractions: [0.8, 0.1, 0.1]  # train, validation, test
source:
  _target_: shipdet.data.sources.read_root
  root: ${data.root}
  label_format: ${data.format}
  advice: Use a directory of images with labels from any common tool.
