"""Building blocks of neural networks."""

from graphc.tensor.nnet import abstract_conv, blocksparse, bn, neighbours
from graphc.tensor.nnet.abstract_conv import conv2d, conv2d_transpose, conv3d, separable_conv2d
from graphc.tensor.nnet.activations import (
    elu,
    gelu,
    hard_sigmoid,
    relu,
    selu,
    sigmoid,
    sigmoid_inplace,
    silu,
    softplus,
    softsign,
    ultra_fast_sigmoid,
)
from graphc.tensor.nnet.blocksparse import sparse_block_dot, sparse_block_gemv, sparse_block_outer
from graphc.tensor.nnet.bn import batch_normalization
from graphc.tensor.nnet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    confusion_matrix,
    crossentropy_categorical_1hot,
    crossentropy_softmax_1hot,
    crossentropy_softmax_1hot_with_bias,
    h_softmax,
    sigmoid_binary_crossentropy,
    softmax_with_bias,
)
from graphc.tensor.reductions.softmax import LogSoftmax, Softmax, logsoftmax, softmax
