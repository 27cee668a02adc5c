name: demo
images: 600
scene_seed: 0
split: random  # each scene is generated independently, so there are no near-duplicates
split_seed: 0
fractions: [0.8, 0.1, 0.1]
source:
  _target_: shipdet.data.sources.demo_harbours
  overhead: ${oc.select:data.from_above,${model.oriented}}
  images: ${data.images}
  max_images: ${budget.max_images}
  seed: ${data.scene_seed}
