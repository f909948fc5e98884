description: Smile Transformer's ResNet-18 quality model, trained on synthetic degradations of any dataset's faces.
task: quality
model:
  architecture: face_quality
  weights:
    backbone: timm/resnet18.a1_in1k
augment: # nothing that looks like a degradation
  flip: 0.5
  zoom: 0.1
  shift: 0.05
keep: last
training:
  num_train_epochs: 10
  per_device_train_batch_size: 64
  optim: sgd
  optim_args: momentum=0.9
  learning_rate: 0.01
  weight_decay: 5e-4
  max_grad_norm: 10
