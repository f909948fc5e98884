description: The bundled face detector, from random weights, on model-labelled photos. About 90 minutes on one core.
task: detection
task_options:
  image_size: 192
  source_weights: {news: 0.73, fairface: 0.16, pets: 0.11}
model:
  architecture: face_detector
muon: true
training:
  max_steps: 16031
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 64
  learning_rate: 3.0e-3
  weight_decay: 0.05
  warmup_steps: 60
  lr_scheduler_type: warmup_stable_decay
  lr_scheduler_kwargs: {num_decay_steps: 11600, decay_type: linear}
  max_grad_norm: 10.0
  eval_strategy: steps
  eval_steps: 4000
  save_strategy: steps
  save_steps: 2000
  logging_steps: 50
  logging_nan_inf_filter: false # the filter synchronizes with the host at every step
