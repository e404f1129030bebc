"""What can be profiled. Only `builders` and `loader` import torch."""
