"""The optional pretrained encoder. The modules that import torch are loaded only when a text must be encoded."""
