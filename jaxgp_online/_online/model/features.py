"""All of the features, side by side: the level's, the additive ones, and the dictionary's.

Whitening the dictionary's kernel values costs more than computing them. It is linear, so rows are
first combined as their `basis`, in which those values are raw, and only the result is whitened.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from .additive import Block
from .dictionary import Dictionary
from .inputs import Inputs
from .temporal import Level


class Features(NamedTuple):
    level: Level | Block | None  # in time, or else a constant. It alone never fades.
    blocks: tuple[Block, ...]
    dictionary: Dictionary

    @property
    def level_size(self) -> int:
        return 0 if self.level is None else len(self.level.groups)

    @property
    def size(self) -> int:
        return (
            self.level_size + sum(len(block.groups) for block in self.blocks) + self.dictionary.size
        )

    def rescaled(self, factors: np.ndarray) -> "Features":
        """By a factor for each feature. The dictionary's are all equal, and the level's are 1."""
        ends = np.cumsum([self.level_size, *(len(block.groups) for block in self.blocks)])
        pairs = zip(self.blocks, np.split(factors, ends)[1:-1], strict=True)
        blocks = (block.rescaled(own) for block, own in pairs)
        dictionary = self.dictionary.rescaled(factors[-1] if self.dictionary.size else 1.0)
        return Features(self.level, tuple(each for each in blocks if len(each.groups)), dictionary)

    def basis(self, xp: ModuleType, inputs: Inputs) -> Field:
        blocks = self.blocks if self.level is None else (self.level, *self.blocks)
        parts = [block.at(xp, inputs) for block in blocks]
        return xp.concatenate([*parts, self.dictionary.cross(xp, inputs.X)], axis=-1)

    def whitened(self, xp: ModuleType, basis: Field) -> Field:
        """The features of rows with this `basis`."""
        start = basis.shape[-1] - self.dictionary.size
        whitened = basis[..., start:] @ self.dictionary.whitener.T
        return xp.concatenate([basis[..., :start], whitened], axis=-1)

    def coefficients(self, xp: ModuleType, weights: Field) -> Field:
        """What a basis is multiplied by, to give the features times these `weights`."""
        start = weights.shape[-2] - self.dictionary.size
        raw = self.dictionary.whitener.T @ weights[..., start:, :]
        return xp.concatenate([weights[..., :start, :], raw], axis=-2)

    def level_part(self, basis: Field) -> Field:
        return basis[..., : self.level_size]

    def unexplained(self, xp: ModuleType, X: Field, basis: Field) -> Field:
        """The prior variance at these rows that lies outside the dictionary's span."""
        whitened = self.dictionary_part(basis) @ self.dictionary.whitener.T
        return xp.maximum(self.dictionary.prior(xp, X) - xp.vecdot(whitened, whitened), 0)

    def dictionary_part(self, basis: Field) -> Field:
        return basis[..., basis.shape[-1] - self.dictionary.size :]
