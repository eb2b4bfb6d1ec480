# A few hundred clips in about a minute of one core.
front_end: orthsinc
back_end: vgg
width: 0.125
kernel: 256
hop: 64
pool: 4
