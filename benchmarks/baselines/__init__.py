"""The parts of `peers.py`: the rival methods, the contenders, their measurement and the figures."""
