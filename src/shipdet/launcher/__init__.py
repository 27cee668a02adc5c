"""Job launching in the parent process. This package does not import PyTorch."""
