extends: cot-adavit-rafdb
description: CoT_AdaptiveViT on CK+ as in its paper, for `hf-fer study` in ten folds by subject.
model:
  config:
    image_size: 224
training:
  num_train_epochs: 100
  per_device_train_batch_size: 24
  save_total_limit: 1
study:
  folds: 10
