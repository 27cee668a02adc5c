# Each paper's own recipe. It needs a GPU.
name: paper
epochs: ${recipe.epochs}
views: null
image_size: 640
batch_size: 16
learning_rate: 0.001
validations: null  # after every epoch
select: ${recipe.select}
max_images: null
crop: null  # Keel trains on whole images, which teach more in each view. Its crops only save time.
