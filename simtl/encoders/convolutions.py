from simtl.fast.convolutions import fast_convolution as fast_convolution
