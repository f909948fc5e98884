extends: ft-csat-first
description: The bundled ft-csat, a reduced FT-CSAT distilled on FERPlus and unlabeled FairFace. About three hours on one core.
pretraining:
  recipe: ft-csat-first
augment:
  zoom: 0.18
  shift: 0.08
  light: 0.35
  occlude: 0.1
  splice: 0.25
distill:
  weight: 0.7
  feature_pairs: []
  unlabeled:
    ratio: 0.2
    max_faces: 40000
training:
  max_steps: 4280
  per_device_train_batch_size: 160
  learning_rate: 2.5e-3
  warmup_steps: 30
