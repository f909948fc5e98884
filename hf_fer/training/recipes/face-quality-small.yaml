extends: face-quality
description: The quality model at 64 px, for small faces and two cores.
model:
  config:
    image_size: 64
training:
  num_train_epochs: 3
  per_device_train_batch_size: 128
  learning_rate: 0.02
