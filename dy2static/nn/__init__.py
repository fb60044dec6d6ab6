"""Layers, and what they are built from."""

from . import functional, initializer, utils
from .layers.cells import RNNCellBase, SimpleRNNCell, LSTMCell, GRUCell
from .layers.basic import Identity, Flatten, Linear, Embedding, Dropout, Dropout2D
from .layers.pooling import MaxPool1D, MaxPool2D, AvgPool1D, AvgPool2D, AdaptiveAvgPool1D, AdaptiveAvgPool2D, AdaptiveMaxPool1D, AdaptiveMaxPool2D
from .layers.recurrent import RNN, BiRNN, SimpleRNN, LSTM, GRU
from .layers.activations import ReLU, ReLU6, Sigmoid, LogSigmoid, Tanh, Swish, Mish, Hardswish, Hardsigmoid, Hardtanh, LeakyReLU, ELU, SELU, GELU, Silu, Softplus, Softmax, LogSoftmax, PReLU
from .layers.convolution import Conv1D, Conv2D, Conv1DTranspose, Conv2DTranspose
from .layers.attention import MultiHeadAttention
from .layers.normalization import LayerNorm, GroupNorm, InstanceNorm2D, BatchNorm1D, BatchNorm2D, SyncBatchNorm, BatchNorm
from .layers.resizing import Upsample, PixelShuffle, Pad1D, Pad2D, ZeroPad2D
from .layers.transformer import TransformerEncoderLayer, TransformerDecoderLayer, TransformerEncoder, TransformerDecoder, Transformer
from .layers.losses import CrossEntropyLoss, NLLLoss, MSELoss, L1Loss, SmoothL1Loss, KLDivLoss, BCELoss, BCEWithLogitsLoss, CosineSimilarity
from .clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from .containers import LayerList, Sequential, LayerDict, ParameterList
from .layer import Layer

__all__ = ["AdaptiveAvgPool1D","AdaptiveAvgPool2D","AdaptiveMaxPool1D","AdaptiveMaxPool2D","AvgPool1D","AvgPool2D","BCELoss","BCEWithLogitsLoss","BatchNorm","BatchNorm1D","BatchNorm2D","BiRNN","ClipGradByGlobalNorm","ClipGradByNorm","ClipGradByValue","Conv1D","Conv1DTranspose","Conv2D","Conv2DTranspose","CosineSimilarity","CrossEntropyLoss","Dropout","Dropout2D","ELU","Embedding","Flatten","GELU","GRU","GRUCell","GroupNorm","Hardsigmoid","Hardswish","Hardtanh","Identity","InstanceNorm2D","KLDivLoss","L1Loss","LSTM","LSTMCell","Layer","LayerDict","LayerList","LayerNorm","LeakyReLU","Linear","LogSigmoid","LogSoftmax","MSELoss","MaxPool1D","MaxPool2D","Mish","MultiHeadAttention","NLLLoss","PReLU","Pad1D","Pad2D","ParameterList","PixelShuffle","RNN","RNNCellBase","ReLU","ReLU6","SELU","Sequential","Sigmoid","Silu","SimpleRNN","SimpleRNNCell","SmoothL1Loss","Softmax","Softplus","Swish","SyncBatchNorm","Tanh","Transformer","TransformerDecoder","TransformerDecoderLayer","TransformerEncoder","TransformerEncoderLayer","Upsample","ZeroPad2D","functional","initializer","utils",]
