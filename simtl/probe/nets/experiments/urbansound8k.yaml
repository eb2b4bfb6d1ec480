# The protocol of the OrthSincNet paper (Liu, Sun, Zhang and Zhang), for UrbanSound8K's ten folds.
front_end: orthsinc
back_end: aasist
sample_rate: 44100
kernel: 2048
hop: 128
optimiser: sgd
lr: 0.02
schedule: tenths
batch_size: 16
spec_augment: false

# The paper does not give these.
width: 1.0
window: 4.0 # the longest clip
filters: 128
epochs: 30
front_lr_share: 1.0
noise: 0.05
penalty: 0.1
