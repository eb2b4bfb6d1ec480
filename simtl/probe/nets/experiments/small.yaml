# A few hundred clips in under a minute of one core.
front_end: orthsinc
back_end: vgg
width: 0.125
window: 1.1
kernel: 256
hop: 64
pool: 4
epochs: 60
lr: 0.003
