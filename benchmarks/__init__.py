"""Times wavejax beside its peers: python -m benchmarks --help"""
