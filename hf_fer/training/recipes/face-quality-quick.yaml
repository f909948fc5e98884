extends: face-quality-small
description: The quality model of the bundled smile-transformer, at 48 px. A few minutes on one core.
model:
  config:
    image_size: 48
training:
  max_steps: 150
  per_device_train_batch_size: 64
  eval_strategy: "no"
