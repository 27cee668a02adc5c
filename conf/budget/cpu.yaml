# Minutes on a laptop, whatever the size of the data.
name: cpu
epochs: null  # null: as many as show the model `views` images, and at most 300
views: 16000
image_size: ${oc.select:recipe.cpu.image_size,320}  # pixels on the long side; auto: 320 to 640, by the ships' sizes
batch_size: 8
learning_rate: ${oc.select:recipe.cpu.learning_rate,0.002}
validations: 8  # how many times to validate, spread over the epochs
select: mAP50_95  # the validation metric that selects the checkpoint: mAP50, mAP50_95 or loss
max_images: null  # use only this many of the data's images
